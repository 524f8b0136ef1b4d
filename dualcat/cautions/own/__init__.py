"""The user's own functions and constraints in CVXPY: their values, structure and cone form."""
