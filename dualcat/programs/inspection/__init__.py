"""Looking inside a program: its formulas, its rows, and files for other solvers."""
