"""Each step of a run as a thin Prefect task, which adds retries, logs and artifacts."""

from chunkwise.pipeline.core.environment import turn_telemetry_off

turn_telemetry_off()
