"""What wrappers share: folds, routing, and seeing through other wrappers."""
