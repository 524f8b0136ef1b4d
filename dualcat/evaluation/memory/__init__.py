"""Policies that remember: a clock, a flag or a first coin toss."""
