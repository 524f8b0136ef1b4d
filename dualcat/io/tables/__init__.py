"""Transition tables, and the cells that logs share with them."""
