"""One tree, drawn from left to right so that long names and many leaves both have room."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bonsai._data import rules
from bonsai._estimators.access import Fitted, unwrap
from bonsai._objectives.regression import Regression
from bonsai._plot.canvas import new_axes, require_matplotlib, shortened
from bonsai._plot.outline import Node, outline
from bonsai._runtime.aliases import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In points, before any shrinking.
_FONT, _ROW, _PADDING, _GAP, _HEADING, _MARGIN = 9.0, 18.0, 6.0, 30.0, 34.0, 8.0
_MOST_ROWS, _LARGEST_SIDE = 1024, 200 * 72
_LINE = "0.55"


def tree(
    estimator: Any, index: int = 0, *, max_depth: int | None = 6, ax: "Axes | None" = None
) -> "Axes":
    """Draw one tree, with its root on the left. A row goes up on "yes" and down on "no".

    A leaf shows what it adds to the raw score. An oblivious tree's splits head its columns.

    Parameters
    ----------
    estimator : fitted estimator
        Any of bonsai's, the CV and drop-in estimators included.
    index : int, default=0
        A position in ``model_.trees``; -1 is the last.
    max_depth : int or None, default=6
        Deeper branches show only their number of leaves. None is no limit.
    ax : matplotlib axes, optional
        The text shrinks to fit them. By default, a new figure is made as large as needed.

    Returns
    -------
    matplotlib axes
    """
    require_matplotlib()
    fitted = unwrap(estimator)
    forest = fitted.ensemble.forest
    rules.integer(-len(forest), len(forest) - 1).check("index", index)
    (rules.integer(1) | rules.NONE).check("max_depth", max_depth)
    index = int(index) % len(forest)
    nodes = outline(fitted.ensemble, index, max_depth)
    n_rows = (len(nodes) + 1) // 2
    if n_rows > _MOST_ROWS:
        raise ValueError(
            f"With max_depth={max_depth!r} this tree has {n_rows:,} branches, and at most "
            f"{_MOST_ROWS:,} can be drawn. Lower max_depth, or read model_.dump()."
        )

    has_headings = bool(forest.oblivious[index]) and n_rows > 1
    lefts = _columns(nodes)
    width, height = lefts[-1] - _GAP, n_rows * _ROW + has_headings * _HEADING
    width, height = width + 2 * _MARGIN, height + 2 * _MARGIN
    if ax is None:
        scale = min(1, _LARGEST_SIDE / max(width, height))
        ax = new_axes(max(scale * width / 72, 3.5) + 0.1, scale * height / 72 + 0.4)
        room = max(width, 3.5 * 72)
    else:
        box = ax.get_window_extent()
        scale = min(1, *(np.array(box.size) * 72 / ax.figure.dpi / (width, height)))
        room = width
    left, bottom = -_MARGIN - (room - width) / 2, (n_rows - 0.5) * _ROW + _MARGIN
    ax.set(xlim=(left, left + room), ylim=(bottom, bottom - height))
    ax.set_axis_off()
    ax.set_title(_title(fitted, index), fontsize=11, parse_math=False)
    _draw(ax, nodes, lefts, scale, has_headings)
    return ax


def _columns(nodes: list[Node]) -> Floats:
    """Return where each depth's column starts, and where one more would."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    widths, font = np.zeros(max(node.depth for node in nodes) + 1), FontProperties(size=_FONT)
    for depth, line in {(node.depth, line) for node in nodes for line in node.text.splitlines()}:
        width = text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]
        widths[depth] = max(widths[depth], width + 2 * _PADDING)
    return np.cumsum([0, *(widths + _GAP)])


def _draw(ax: "Axes", nodes: list[Node], lefts: Floats, scale: float, has_headings: bool) -> None:
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    def write(x: float, y: float, text: str, fill: Any, edge: str = _LINE) -> None:
        frame = {"boxstyle": "round,pad=0.25", "fc": fill, "ec": edge, "lw": 0.6 * scale}
        style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
        ax.text(x, y, text, size=_FONT * scale, color="black", bbox=frame, in_layout=False, **style)

    centres = (lefts[:-1] + lefts[1:] - _GAP) / 2
    forks = centres if has_headings else lefts[1:] - 0.7 * _GAP
    largest = max(abs(node.value or 0) for node in nodes) or 1
    lines, headed = [], set()
    for node in nodes:
        x, y = centres[node.depth], node.row * _ROW
        if node.value is not None:
            write(x, y, node.text, colormaps["RdBu_r"](0.5 + 0.25 * node.value / largest))
        elif not node.children:
            write(x, y, node.text, "white", edge="none")
        elif not has_headings:
            write(x, y, node.text, "#fbf7e8")
        elif node.depth not in headed:
            write(x, -(_ROW + _HEADING) / 2, node.text, "#fbf7e8")
            headed.add(node.depth)
        for child in node.children:
            fork, end = forks[node.depth], centres[child.depth]
            lines.append([(x, y), (fork, y), (fork, child.row * _ROW), (end, child.row * _ROW)])
    ax.add_collection(LineCollection(lines, colors=_LINE, linewidths=0.9 * scale), autolim=False)
    for answer, child in zip(("yes", "no"), nodes[0].children, strict=False):
        side = "bottom" if answer == "yes" else "top"
        x, y = forks[0], child.row * _ROW + (-1 if answer == "yes" else 2)
        ax.text(x, y, answer, size=8 * scale, color="0.4", ha="left", va=side, in_layout=False)


def _title(fitted: Fitted, index: int) -> str:
    """Say whose score the leaves add to, unless there is only a target."""
    n_outputs = fitted.ensemble.n_outputs
    round_index, output = divmod(index, n_outputs)
    labels = [
        shortened(str(label), 20) for label in (() if fitted.classes is None else fitted.classes)
    ]
    if n_outputs == 1:
        return f"Tree {index}" + (f": log odds of class {labels[1]}" if len(labels) == 2 else "")
    if labels:
        adds_to = f"{'label' if fitted.is_multi_label else 'class'} {labels[output]}"
    elif isinstance(objective := fitted.objective, Regression) and objective.lists_outputs:
        adds_to = f"quantile {objective.parameters[output]:g}"
    else:
        adds_to = f"output {output}"
    return f"Tree {index}: round {round_index + 1}, {adds_to}"
