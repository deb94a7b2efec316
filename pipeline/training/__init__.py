"""Rounds, averaging, checkpoints and the cluster. Knows learners only by their protocol."""
