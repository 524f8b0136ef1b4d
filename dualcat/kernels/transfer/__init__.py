"""Loops for transfer and for learning."""
