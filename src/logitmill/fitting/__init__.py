"""A fit, or a cross-validated path, from a surveyed session to a judged model."""
