from bonsai._core.engine import Engine

class CategoryOrder:
    def __init__(self, engine: Engine) -> None: ...
