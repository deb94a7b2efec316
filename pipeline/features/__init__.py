"""From text to the numbers that a learner reads."""
