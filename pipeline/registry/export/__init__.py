"""A model folder for use outside the registry, with its wheel."""
