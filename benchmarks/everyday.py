"""Fits with the options that everyday use adds, which a GPU might leave to the host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.jobs import Cost, cost_of
from benchmarks.libraries import LIBRARIES, NAMESAKE, OURS, Library, Parameters, Settings
from benchmarks.split import Split

QUANTILE = 0.9
WATCHED_SHARE = 21  # one row in so many, which is 200,000 beside 4,000,000
SHARED_BYTES = {"a10": 101_376, "t4": 65_536}  # that a block may have on those cards


@dataclass(frozen=True, eq=False)
class Fit:
    """A job that times a whole fit, for the libraries that have `options`, under their names."""

    options: Mapping[str, Parameters] = field(
        default_factory=lambda: {OURS: {}, NAMESAKE: {}, "xgboost": {}}
    )

    def __call__(self, library: Library, settings: Settings, split: Split) -> tuple[Any, Cost]:
        name = next(name for name in self.options if LIBRARIES[name] is library)
        model = library.estimator(settings, split.n_classes, **self.options[name])
        return model, cost_of(self.prepare(name, model, split))

    def offered_by(self, library: Library) -> bool:
        return any(LIBRARIES[name] is library for name in self.options)

    def prepare(self, name: str, model: Any, split: Split) -> partial[Any]:
        """Return the call to time."""
        return partial(model.fit, split.X_train, split.y_train)

    def loss(self, split: Split, model: Any) -> float:
        return split.loss(model)


class Weighted(Fit):
    def prepare(self, name: str, model: Any, split: Split) -> partial[Any]:
        weights = 0.5 + np.random.default_rng(0).random(len(split.y_train))
        return partial(model.fit, split.X_train, split.y_train, sample_weight=weights)


class Stopped(Fit):
    """The first rows are watched, and not trained on."""

    def prepare(self, name: str, model: Any, split: Split) -> partial[Any]:
        X, y, n = split.X_train, split.y_train, len(split.y_train) // WATCHED_SHARE
        overrides, keywords = LIBRARIES[name].watch("auc", X[:n], y[:n])
        return partial(model.set_params(**overrides).fit, X[n:], y[n:], **keywords)


class Pinball(Fit):
    def loss(self, split: Split, model: Any) -> float:
        errors = split.y_test - np.asarray(model.predict(split.X_test), np.float64)
        return float(np.mean(np.maximum(QUANTILE * errors, (QUANTILE - 1) * errors)))


@dataclass(frozen=True, eq=False)
class Capped(Fit):
    """bonsai asks for no more shared memory than a smaller card allows. The peers are as ever."""

    card: str = "a10"

    def prepare(self, name: str, model: Any, split: Split) -> partial[Any]:
        if name == OURS:
            from bonsai._training.settings import Overrides

            model._overrides = Overrides(shared_bytes=SHARED_BYTES[self.card])
        return super().prepare(name, model, split)


weighted = Weighted()
stopped_on_auc = Stopped({name: {"early_stopping_rounds": 20} for name in (OURS, "xgboost")})
quantile = Pinball(
    {
        OURS: {"objective": "quantile", "quantile": QUANTILE},
        NAMESAKE: {"objective": "quantile", "quantile_alpha": QUANTILE},
        "xgboost": {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE},
    }
)
# GOSS keeps 20% of the rows and draws 10%. XGBoost's own way draws as many by their gradients.
goss = Fit(
    {
        OURS: {"sampler": "goss"},
        NAMESAKE: {"sampler": "goss"},
        "xgboost": {"sampling_method": "gradient_based", "subsample": 0.3},
    }
)
dart = Fit({OURS: {"dart_drop_rate": 0.1}, "xgboost": {"booster": "dart", "rate_drop": 0.1}})
