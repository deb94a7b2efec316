"""From an address to a snapshot of its bytes."""
