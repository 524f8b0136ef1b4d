"""Comparisons with the oracle, and their tables and figures."""
