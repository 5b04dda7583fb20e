"""The CPU engine: a file for each stage, and the vector headers of other modules."""
