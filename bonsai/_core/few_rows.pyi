from typing import Any

class Instant:
    ticks: int
    unit: str

class FewRows:
    def __init__(self, names: tuple[str, ...] | None, n_columns: int) -> None: ...
    def rows(self, X: object) -> list[list[Any]] | None: ...
