"""Policies that remember: a clock, a flag, or a random choice made at the start."""
