from bonsai._core.engine import Engine

class ClusterEngine(Engine):
    def __init__(self, engine: Engine, communicator: object) -> None: ...
