"""Stepping a real Gymnasium environment: to run a policy in it, or to build its model."""
