"""What the formulations share: posing a program, solving it, and adding limits."""
