"""Benchmarks against other boosting libraries. doc/development.md lists the commands."""
