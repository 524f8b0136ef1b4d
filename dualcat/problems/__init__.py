"""The shipped studies, as TOML problem files."""
