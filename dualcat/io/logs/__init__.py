"""Logged transitions: from rows to an empirical model, and estimates from it."""
