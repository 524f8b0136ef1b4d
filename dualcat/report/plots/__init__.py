"""Figures of policies, comparisons, frontiers and sweeps."""
