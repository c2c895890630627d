"""Solvers. Each is a generator that yields questions about the data, and the points that it reaches."""
