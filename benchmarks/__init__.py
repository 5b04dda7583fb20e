"""Benchmarks against other boosting libraries: ``speed`` and ``parity``, run with ``python -m``."""
