"""The total and the average reward."""
