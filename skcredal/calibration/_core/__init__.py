"""What the calibrators share: everything but their maps."""
