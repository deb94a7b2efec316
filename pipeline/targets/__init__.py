"""What a model is to answer: one label, several labels, or a path of labels."""
