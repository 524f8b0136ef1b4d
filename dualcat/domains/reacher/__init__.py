"""Gymnasium's Reacher-v5: its tabular model, its controllers and its simulator."""
