"""Boosted trees, which LightGBM grows."""
