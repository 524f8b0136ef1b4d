"""The search for a scenario that violates a claim."""
