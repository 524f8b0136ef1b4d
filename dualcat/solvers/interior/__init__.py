"""Methods that keep every pair in use, for terms that separate by pair."""
