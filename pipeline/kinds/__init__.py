"""Texts, tables and images: what each is, and how it becomes arrays."""
