"""Transition tables and logs: from cells to a model."""
