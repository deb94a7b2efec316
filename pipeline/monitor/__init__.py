"""Profiles of rows, and how two of them differ. The gate and `drift` both ask."""
