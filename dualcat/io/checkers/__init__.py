"""The files of probabilistic model checkers: UMB, and through Storm also PRISM, JANI and DRN."""
