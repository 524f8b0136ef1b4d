"""A policy's values, occupancy and chance of reaching a set."""
