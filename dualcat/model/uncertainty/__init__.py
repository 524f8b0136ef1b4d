"""Sets of models that the true one may be, pair by pair."""
