"""A fit that takes more samples as they come."""
