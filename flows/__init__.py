"""The order of the steps, and the Prefect servers and deployments that run them."""

from chunkwise.pipeline.core.environment import turn_telemetry_off
from chunkwise.pipeline.data.fetch.proxies import bypass_proxies_for_loopback

turn_telemetry_off()
bypass_proxies_for_loopback()


POOL = "chunkwise"  # the Prefect work pool of `chunkwise up`
FLOW_PREFIX = "chunkwise-"
# The names of the states in which a run asks for a person. Both are of Prefect's type Failed.
HELD_STATE, DRIFTED_STATE = "Held", "Drifted"
