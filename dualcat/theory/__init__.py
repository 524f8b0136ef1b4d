"""Bounds as checkable claims, sweeps and counterexample search."""
