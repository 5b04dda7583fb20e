"""Benchmarks against other boosting libraries. Each command has a --help."""
