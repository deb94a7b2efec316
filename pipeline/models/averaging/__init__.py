"""Rounds, averaging and checkpoints. This package knows learners only by their protocol."""
