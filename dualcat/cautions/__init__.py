"""Cautions and budgets: what a policy pays, or may spend, as a function of its occupancy."""
