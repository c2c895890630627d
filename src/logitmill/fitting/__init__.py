"""A fit from end to end: open the data, survey it, choose how to solve, and judge the result."""
