"""Readers and writers of other programs' model formats."""
