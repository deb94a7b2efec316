"""The servers that the flows run on, their status and their front page."""
