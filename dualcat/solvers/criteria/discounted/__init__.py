"""The discounted return."""
