"""The losses that a fit can minimise: a class for each, and the links that they share."""
