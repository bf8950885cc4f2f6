"""Running notebooks and long experiments: papermill, the cache and a cluster."""
