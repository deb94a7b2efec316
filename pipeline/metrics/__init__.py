"""How well a model answers, and how sure those figures are."""
