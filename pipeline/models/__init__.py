"""The models that can be trained, and the protocol that their learners follow."""
