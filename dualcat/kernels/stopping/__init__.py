"""The best way to come to rest, found one strongly connected component at a time."""
