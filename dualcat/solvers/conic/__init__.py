"""CVXPY's solvers, and the constraints that only they can take."""
