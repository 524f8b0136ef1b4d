"""Ready-made studies: problem files, random layouts, weights, Reacher and Four-Room."""
