"""A model applied to new data."""
