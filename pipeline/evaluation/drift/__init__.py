"""Whether unlabelled traffic is like the rows that a model was made from."""
