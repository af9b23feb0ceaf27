"""Finding the cluster: a configured broker, or the local cluster."""
