"""A fitted model, which never changes, and its file."""
