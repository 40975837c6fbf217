"""A backbone of the user's own, and the inputs that it may take."""
