"""Comparisons over a seeded family of tasks: running them, their statistics and their table."""
