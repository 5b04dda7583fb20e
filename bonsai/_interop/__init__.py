"""Writers of other programs' model formats."""
