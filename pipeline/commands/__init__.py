"""The commands beside `train`, as plain functions."""
