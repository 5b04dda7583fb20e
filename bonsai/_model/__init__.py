"""A fitted model: its trees, what it predicts and its bytes."""
