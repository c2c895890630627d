"""The same folds, on the workers of a Dask cluster. Dask is imported only once there is a client."""
