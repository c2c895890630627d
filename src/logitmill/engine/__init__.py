"""Run folds and scans over all of a source's shards, on threads, within the memory limit."""
