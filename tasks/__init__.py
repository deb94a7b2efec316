"""One thin Prefect task a step: retries, logs and artifacts."""

from chunkwise.pipeline.environment import turn_telemetry_off

turn_telemetry_off()
