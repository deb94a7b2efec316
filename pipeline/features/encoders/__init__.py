"""Pretrained encoders: getting one, making its file, and caching what it says of each row."""
