"""What the plots share: new axes, and text that fits."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError("bonsai.plot needs matplotlib: pip install 'matplotlib>=3.6'") from error


def new_axes(width: float, height: float) -> "Axes":
    """Return the axes of a new figure, whose size is in inches."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def shortened(text: str, length: int) -> str:
    """Cut out the middle, as names that are alike tend to differ at one end."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"
