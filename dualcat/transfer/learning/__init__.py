"""Libraries without a model: learning one from experience, and transferring from it."""
