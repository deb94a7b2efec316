"""The exports of labelling tools."""
