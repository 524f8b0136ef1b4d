"""The linear systems of one policy's Markov chain."""
