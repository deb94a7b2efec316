"""`chunkwise serve`: a model behind HTTP. It needs neither Prefect, Dask, MLflow nor Numba."""
