"""The CPU engine: one translation unit, with a file for each stage."""
