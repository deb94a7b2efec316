"""Read by every Python program that a test starts. Dask's, Prefect's and MLflow's then start sooner."""

import gc

gc.set_threshold(100_000)  # as collect_garbage_rarely, but the tests choose which chunkwise is imported
