"""What --effort means: which recipes a run tries, how it chooses one, and how it trains the choice."""
