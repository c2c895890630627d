"""Files, frames and streams, each as a list of shards that yield chunks of columns."""
