"""Loops over one policy's Markov chain."""
