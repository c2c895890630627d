"""From a table's columns to the terms of a model.

A `Chunk` of columns is *extracted* to `Rows` by a `Recipe`, which needs only the schema. A survey of
all rows then fixes the `Encoding` (means, levels, bins), which *binds* rows into the `Batch` that
kernels read.
"""
