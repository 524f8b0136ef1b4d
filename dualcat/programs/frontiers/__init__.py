"""The trade-off between several rewards."""
