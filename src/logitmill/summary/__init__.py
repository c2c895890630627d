"""A model, told in words and tables."""
