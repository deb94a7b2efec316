"""From texts, tables and images to the numbers that a learner reads."""
