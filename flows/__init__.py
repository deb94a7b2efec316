"""The order of the steps, and the Prefect servers and deployments that run them."""

from chunkwise.pipeline.environment import turn_telemetry_off

turn_telemetry_off()


POOL = "chunkwise"  # the Prefect work pool of `chunkwise up`
