"""Who does the work: the executor protocol, and Dask behind it."""
