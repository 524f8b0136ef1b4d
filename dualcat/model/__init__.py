"""The MDP and its validation."""
