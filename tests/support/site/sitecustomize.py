"""Read by every Python program that a test starts. Dask's, Prefect's and MLflow's then start sooner."""

import gc

gc.set_threshold(100_000)  # Imports make many objects that all stay alive.
