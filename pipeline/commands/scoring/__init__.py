"""Labelling a source on the cluster."""
