"""The built-in networks, which take tables as they come."""
