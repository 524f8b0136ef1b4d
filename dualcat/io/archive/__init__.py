"""Models and libraries as `.npz` archives."""
