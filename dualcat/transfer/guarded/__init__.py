"""Guarded transfer: column generation that starts from a library and prices cheaply."""
