"""From what users pass to checked arrays, cuts and bins."""
