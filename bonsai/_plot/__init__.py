"""The plots. matplotlib is imported on use."""
