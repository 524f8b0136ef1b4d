"""Checking claims on many random scenarios, in parallel and resumably."""
