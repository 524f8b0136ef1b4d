"""Column generation, for terms that read a few statistics of the occupancy."""
