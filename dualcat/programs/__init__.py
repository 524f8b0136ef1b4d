"""The CVXPY formulations; each chooses a solver."""
