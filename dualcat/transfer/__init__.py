"""Source libraries, and the methods that carry them to a new task."""
