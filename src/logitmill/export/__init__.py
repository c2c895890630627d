"""A model in forms that run without logitmill. Each is rendered from one plain description."""
