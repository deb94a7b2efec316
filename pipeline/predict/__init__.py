"""The model folder, and answers from it."""
