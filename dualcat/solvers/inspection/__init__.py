"""Looking inside a solution: its tables, and how it moves with the model."""
