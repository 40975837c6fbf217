"""The corrections that Multicalibration compares, and how it blends them."""
