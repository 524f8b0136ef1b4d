"""Any criterion under limits, whose best policy may need a clock, a flag or a mixture."""
