"""The surrogate that tunes itself."""
