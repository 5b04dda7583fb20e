"""What the kernels need of the objects that higher layers hand them. For type checks only."""

from typing import Any, Protocol

from numpy.typing import NDArray

class BinMapper(Protocol):
    @property
    def edges(self) -> NDArray[Any]: ...
    @property
    def first_edge(self) -> NDArray[Any]: ...

class BinnedMatrix(Protocol):
    @property
    def mapper(self) -> BinMapper: ...
    @property
    def shape(self) -> tuple[int, int]: ...

class Communicator(Protocol):
    def reduce(self, values: Any) -> Any: ...

class Weights(Protocol):
    @property
    def integers(self) -> NDArray[Any] | None: ...
    @property
    def communicator(self) -> Communicator: ...

class Forest(Protocol):
    def arrays(self) -> dict[str, NDArray[Any]]: ...

class Settings(Protocol):
    @property
    def n_threads(self) -> int: ...
