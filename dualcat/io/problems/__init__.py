"""Problem files: a model, tasks and cautions, written in TOML."""
