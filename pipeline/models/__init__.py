"""What can be trained: the learner protocol, and the models that bring learners."""
