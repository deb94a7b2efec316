"""Softmax regression on sparse rows."""
