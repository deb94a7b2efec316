"""A network for tables. Only its training needs PyTorch."""
