"""The optimisers behind the maps."""
