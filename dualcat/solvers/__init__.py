"""The structured solver, the bridge to conic solvers, and the certificate that checks both."""
