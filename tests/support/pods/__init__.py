"""The example in deploy/, as far as one machine can run it."""
