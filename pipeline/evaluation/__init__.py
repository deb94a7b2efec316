"""Metrics, the gate and the report."""
