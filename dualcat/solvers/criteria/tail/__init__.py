"""The best CVaR or EVaR of the whole return."""
