"""What is timed on each device. A new workload is a row here, and a function in `jobs` if new."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from benchmarks import everyday, jobs, tables
from benchmarks.frames import Mixed
from benchmarks.libraries import LIBRARIES, Grower, Settings
from benchmarks.sparse import OneHot, Words, tweets
from benchmarks.split import Split
from benchmarks.synthetic import MIN_ROWS, Synthetic


class Entrant(NamedTuple):
    """A library and the grower it runs."""

    library: str
    grower: Grower

    def __str__(self) -> str:
        return f"{self.library} {self.grower}"

    def same_tree(self, grower: Grower) -> bool:
        """Return whether this and `grower` both give dense trees, or both oblivious ones."""
        return (self.grower == "oblivious") == (grower == "oblivious")


@dataclass(frozen=True)
class Workload:
    """A job on some data, and how much faster than the fastest peer bonsai aims to be.

    Attributes
    ----------
    data : callable
        From a factor on the rows to the data. Workloads with equal ones share their files.
    target : float
        The speed-up aimed for.
    settings : Settings
        Given to every library, with the grower of its `Entrant`.
    growers : tuple of str
        bonsai runs each of these. With "default", the settings are those that it chooses.
    job : callable
        The call to time.
    same_tree_only : bool
        Leave out peers that grow the other type of tree.
    lean : bool
        Also aim to add no more memory than any peer.
    most_seconds : float or None
        Also aim to take no longer than this.
    is_sparse : bool
        Leave out peers that take no sparse matrix.
    """

    data: Callable[[float], Split]
    target: float
    settings: Settings = field(default_factory=Settings)
    growers: tuple[Grower, ...] = ("depthwise",)
    job: jobs.Job = jobs.fit
    same_tree_only: bool = False
    lean: bool = False
    most_seconds: float | None = None
    is_sparse: bool = False

    def field_for(self, grower: Grower, libraries: Iterable[str]) -> list[Entrant]:
        """Return the entrants that are compared with one of bonsai's growers."""
        entrants = [
            Entrant(name, LIBRARIES[name].grower_against(grower, self.settings))
            for name in self._taking_data(libraries)
            if jobs.offers(LIBRARIES[name], self.job)
            and self.settings.max_bin <= LIBRARIES[name].most_bins
        ]
        return [each for each in entrants if each.same_tree(grower) or not self.same_tree_only]

    def _taking_data(self, libraries: Iterable[str]) -> list[str]:
        return [name for name in libraries if LIBRARIES[name].takes_sparse or not self.is_sparse]

    def entrants(self, libraries: list[str]) -> list[Entrant]:
        """Return everything to run, once each, however many growers it is compared with."""
        fields = [self.field_for(grower, libraries) for grower in self.growers]
        if "default" in self.growers:
            fields.append([Entrant(name, "default") for name in self._taking_data(libraries)])
        return list(dict.fromkeys(entrant for each in fields for entrant in each))


def _flights(scale: float) -> Split:
    return _scaled(tables.coded_split(*tables.load_flights()), scale)


def _real_frame(name: str, scale: float) -> Split:
    load = tables.load_flights if name == "flights" else tables.TABLES[name].load
    return _scaled(tables.hold_out(*load()), scale)


def _scaled(split: Split, scale: float) -> Split:
    rows = slice(max(round(len(split.y_train) * scale), MIN_ROWS))
    return split._replace(X_train=split.X_train[rows], y_train=split.y_train[rows])


_TALL = Synthetic(500_000, 128)
_NARROW = Synthetic(1_000_000, 28, n_classes=2)
_SMALL = Synthetic(10_000, 20)
_SERVED = Synthetic(100_000, 28)
_WATCHED = Synthetic(160_000, 26, n_classes=2)
_FRAME, _IDS = Mixed(200_000), Mixed(200_000, levels=(5, 40, 200, 4_000))
_SERVED_FLOATS = Mixed(20_000, 19, ())
_SERVED_MIXED = Mixed(20_000, levels=(5, 40, 200, 4_000), has_date=True)
_WORDS = Words(40_000, 25_000, 54)
_REAL = {
    name: partial(_real_frame, name)
    for name in ("flights", "diamonds", "lecture_ratings", "lending_club", "ames")
}
_GPU_TALL = Synthetic(16_777_216, 128)
_GPU_SERVED = Synthetic(1_048_576, 128)

_EVERY: tuple[Grower, ...] = ("depthwise", "leafwise", "oblivious")
_LEAVES_31 = Settings(max_depth=None, max_leaves=31)
_leafwise = partial(Workload, settings=_LEAVES_31, growers=("leafwise",))
_sparse = partial(_leafwise, target=1.5, is_sparse=True)
_default = partial(Workload, growers=("default",))
_frame_row = partial(
    Workload,
    target=1.5,
    settings=Settings(n_jobs=1),
    job=partial(jobs.predict, n_rows=1),
    most_seconds=30e-6,
)
_on_gpu = partial(Settings, device="cuda", n_jobs=16)
_everyday = partial(Workload, data=Synthetic(4_000_000, 40, 2), target=3.0, settings=_on_gpu())
_served_on_gpu = partial(
    Workload,
    _GPU_SERVED,
    settings=_on_gpu(n_estimators=500),
    growers=("depthwise", "oblivious"),
    same_tree_only=True,
)

WORKLOADS = {
    "cpu": {
        "tall": Workload(_TALL, 3.0, Settings(max_depth=8), ("depthwise", "oblivious"), lean=True),
        "narrow": Workload(_NARROW, 2.2),
        "wide": Workload(Synthetic(8_192, 2_048), 3.0, Settings(n_estimators=30, n_jobs=1)),
        "classes": Workload(
            Synthetic(100_000, 54, n_classes=7, n_flags=44),
            2.2,
            Settings(n_estimators=50, n_jobs=1),
        ),
        "five-classes": Workload(
            Synthetic(200_000, 28, n_classes=5), 2.2, Settings(n_estimators=50)
        ),
        "many-classes": Workload(
            Synthetic(20_000, 26, n_classes=25), 5.0, Settings(multi_strategy="auto")
        ),
        "small": Workload(_SMALL, 3.0),
        "many-bins": Workload(Synthetic(200_000, 28, n_classes=2), 1.5, Settings(max_bin=1024)),
        "leafwise-31": _leafwise(_TALL, 1.5),
        "leafwise-255": Workload(
            _TALL, 1.5, Settings(max_depth=None, max_leaves=255), ("leafwise",)
        ),
        "flights": Workload(_flights, 1.5, Settings(max_depth=8)),
        "categories": _leafwise(_FRAME, 3.0),
        "ids": _leafwise(_IDS, 2.0),
        **{f"frame-{name}": _leafwise(data, 1.5) for name, data in _REAL.items()},
        "words": _sparse(_WORDS, lean=True),
        "tf-idf": _sparse(Words(15_570, 20_000, 120, is_weighted=True)),
        "one-hot": _sparse(OneHot(40_000, (10, 40, 200, 1_000, 2_750, 5_000)), lean=True),
        "dummies": _leafwise(OneHot(50_000, (10, 40, 200, 750), n_numbers=10), 1.5),
        "tweets": _sparse(tweets),
        "million-words": _sparse(
            Words(1_000_000, 1_000_000, 30), settings=replace(_LEAVES_31, n_estimators=10)
        ),
        "predict-words": _sparse(_WORDS, job=jobs.predict),
        "default-words": _default(_WORDS, 1.5, is_sparse=True),
        "default-tweets": _default(tweets, 1.5, is_sparse=True),
        "default-floats": _default(_WATCHED, 2.2),
        "default-categories": _default(_FRAME, 3.0),
        "default-ids": _default(_IDS, 2.0),
        **{f"default-{name}": _default(data, 1.5) for name, data in _REAL.items()},
        "watch-loss": _leafwise(_WATCHED, 2.2, job=jobs.watch_loss),
        "watch-auc": _leafwise(_WATCHED, 2.2, job=jobs.watch_auc),
        "grid-search": Workload(_SMALL, 1.5, job=jobs.grid_search),
        "predict": Workload(_SERVED, 3.0, job=jobs.predict, same_tree_only=True),
        "predict-oblivious": Workload(
            _SERVED, 1.2, growers=("oblivious",), job=jobs.predict, same_tree_only=True
        ),
        "predict-row": Workload(
            _SERVED, 1.5, Settings(n_jobs=1), job=partial(jobs.predict, n_rows=1)
        ),
        "predict-frame-row": _frame_row(_SERVED_FLOATS),
        "predict-mixed-row": _frame_row(_SERVED_MIXED),
        "predict-polars-row": _frame_row(_SERVED_FLOATS, job=jobs.predict_polars_row),
        "shap": Workload(_SERVED, 10.0, Settings(n_jobs=1), job=jobs.shap, same_tree_only=True),
        "shap-oblivious": Workload(
            _SERVED, 1.5, Settings(n_jobs=1), ("oblivious",), jobs.shap, same_tree_only=True
        ),
    },
    "cuda": {
        "tall": Workload(_GPU_TALL, 2.3, _on_gpu(max_depth=8), _EVERY),
        "narrow": Workload(_NARROW, 3.0, _on_gpu(), _EVERY),
        "wide": Workload(Synthetic(131_072, 4_096), 1.3, _on_gpu(max_depth=8), _EVERY),
        "classes": Workload(Synthetic(1_000_000, 28, n_classes=7), 1.5, _on_gpu(), _EVERY),
        "leafwise-255": Workload(
            _GPU_TALL, 1.5, _on_gpu(max_depth=None, max_leaves=255), ("leafwise",)
        ),
        "plain": _everyday(),
        "plain-a10": _everyday(job=everyday.Capped(card="a10")),
        "plain-t4": _everyday(job=everyday.Capped(card="t4")),
        "categories": _everyday(data=Mixed(4_000_000, 37)),
        "weights": _everyday(job=everyday.weighted),
        "stop-auc": _everyday(data=Synthetic(4_200_000, 40, 2), job=everyday.stopped_on_auc),
        "quantile": _everyday(data=Synthetic(4_000_000, 40), job=everyday.quantile),
        "goss": _everyday(job=everyday.goss),
        "dart": _everyday(job=everyday.dart),
        "many-classes": _everyday(
            data=Synthetic(500_000, 40, 30), settings=_on_gpu(multi_strategy="auto")
        ),
        "separate-classes": _everyday(data=Synthetic(500_000, 40, 30)),
        "many-bins": _everyday(target=1.5, settings=_on_gpu(max_bin=1024)),
        "words": _sparse(_WORDS, settings=_on_gpu(max_depth=None, max_leaves=31)),
        "default-flights": _default(_REAL["flights"], 3.0, _on_gpu()),
        "shap": _served_on_gpu(3.0, job=jobs.shap_on_gpu),
        "predict": _served_on_gpu(1.0, job=jobs.predict_on_gpu),
    },
}
