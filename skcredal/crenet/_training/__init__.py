"""Training the networks with skorch."""
