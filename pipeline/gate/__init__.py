"""Whether the challenger is better than the champion, and whether its data is sound."""
