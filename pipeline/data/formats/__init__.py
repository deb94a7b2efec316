"""From bytes to batches of named columns, and back. Each format has a file."""
