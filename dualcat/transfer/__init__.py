"""Policies for a new task, from a library of policies for old ones."""
