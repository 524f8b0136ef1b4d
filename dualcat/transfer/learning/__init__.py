"""Learning a library from experience, without a model."""
