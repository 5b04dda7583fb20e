"""One set of training settings, translated for each library.

No library samples rows or columns or stops early, and each gets as many bins. Parameters that
change only how a library computes, not what, stay at its defaults. The grower "default" instead
leaves everything at the library's defaults, but for its threads and device.

bonsai's softmax hessian is p(1 - p). A library that uses c times that grows the same trees with
the same leaves once its learning rate, L2 penalty and hessian floor are all multiplied by c, so
those are.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from benchmarks import frames

Grower = Literal["depthwise", "leafwise", "oblivious", "default"]
Watched = Literal["loss", "auc"]
Parameters = dict[str, Any]
Watch = Callable[[Watched, Any, Any], tuple[Parameters, Parameters]]

MAX_BIN = 255
OURS = "bonsai"
NAMESAKE = "bonsai-gbt"
# The translated parameters that say where a library runs and keep it quiet.
_PLACEMENT = {"device", "device_type", "task_type", "n_jobs", "n_threads", "thread_count"}
_PLACEMENT |= {"verbose", "allow_writing_files"}


@dataclass(frozen=True)
class Settings:
    """What to train, under bonsai's names. Give a depth or a number of leaves, not both.

    Only bonsai reads `multi_strategy`.
    """

    grower: Grower = "depthwise"
    max_depth: int | None = 6
    max_leaves: int | None = None
    n_estimators: int = 100
    learning_rate: float = 0.1
    lambda_l2: float = 1.0
    min_data_in_leaf: int = 20
    min_child_hess: float = 1.0
    device: str = "cpu"
    n_jobs: int = 2
    multi_strategy: str = "one_output_per_tree"
    max_bin: int = MAX_BIN

    @property
    def leaves(self) -> int:
        """The leaf budget: `max_leaves`, or a full tree of `max_depth`."""
        return self.max_leaves or 1 << (self.max_depth or 0)


def _redundancy(n_classes: int) -> float:
    """Return K/(K - 1) under softmax, whose K scores have K - 1 degrees of freedom, or else 1."""
    return n_classes / (n_classes - 1) if n_classes > 2 else 1


def _bonsai(settings: Settings, n_classes: int) -> Parameters:
    return vars(settings) | {
        "max_leaves": settings.leaves,
        "lambda_l1": 0.0,
        "min_gain_to_split": 0.0,
        "feature_fraction": 1.0,
        "feature_fraction_bynode": 1.0,
        "sampler": "bernoulli",
        "subsample": 1.0,
        "dart_drop_rate": 0.0,
        "early_stopping_rounds": None,
        "random_state": 0,
    }


def _bonsai_gbt(settings: Settings, n_classes: int) -> Parameters:
    """Depth cannot be unlimited, so it is set to what no tree within the leaf budget exceeds."""
    return {
        "grower": "levelwise" if settings.grower == "oblivious" else settings.grower,
        "n_iters": settings.n_estimators,
        "learning_rate": settings.learning_rate,
        "max_depth": settings.max_depth or settings.leaves - 1,
        "max_leaves": settings.leaves,
        "max_bin": settings.max_bin,
        "sampler": "all_rows",
        "early_stopping_rounds": 0,
        "device": settings.device,
        "n_threads": settings.n_jobs,
        "params": {
            "tree.lambda_l2": settings.lambda_l2,
            "tree.min_data_in_leaf": settings.min_data_in_leaf,
            "tree.min_child_hess": settings.min_child_hess,
        },
    }


def _xgboost(settings: Settings, n_classes: int) -> Parameters:
    """There is no row floor, but under squared error the hessian floor counts rows."""
    import xgboost

    if settings.device == "cuda" and not xgboost.build_info()["USE_CUDA"]:
        raise RuntimeError("this build has no CUDA, and would train on the CPU")
    scale = 2 if n_classes > 2 else 1
    row_floor = 0 if n_classes else settings.min_data_in_leaf
    return {
        "tree_method": "hist",
        "grow_policy": "lossguide" if settings.grower == "leafwise" else "depthwise",
        "n_estimators": settings.n_estimators,
        "learning_rate": scale * settings.learning_rate,
        "max_depth": settings.max_depth or 0,
        "max_leaves": settings.max_leaves or 0,
        "max_bin": settings.max_bin,
        "reg_lambda": scale * settings.lambda_l2,
        "min_child_weight": max(scale * settings.min_child_hess, row_floor),
        "device": settings.device,
        "n_jobs": settings.n_jobs,
    }


def _lightgbm(settings: Settings, n_classes: int) -> Parameters:
    """Row counts are estimated from hessians, so a floor of one row is passed as no floor."""
    scale = _redundancy(n_classes)
    return {
        "n_estimators": settings.n_estimators,
        "learning_rate": scale * settings.learning_rate,
        "max_depth": settings.max_depth or -1,
        "num_leaves": settings.leaves,
        "max_bin": settings.max_bin,
        "min_data_in_bin": 1,
        "reg_lambda": scale * settings.lambda_l2,
        "min_child_samples": settings.min_data_in_leaf if settings.min_data_in_leaf > 1 else 0,
        "min_child_weight": scale * settings.min_child_hess,
        "device_type": settings.device,
        "n_jobs": settings.n_jobs,
        "verbose": -1,
    }


def _catboost(settings: Settings, n_classes: int) -> Parameters:
    """Plain boosting without noise, with L2 split scores and one Newton step a leaf.

    Its softmax step uses the full hessian, which acts as K/(K - 1) times the diagonal one when the
    classes are equally likely; that is the factor applied.

    What cannot be matched: there is no hessian floor; on a CPU, split scores divide by row counts,
    not hessians; depth stops at 16; and with three classes or more, scores start at zero and a
    round grows one tree for all classes.
    """
    scale = _redundancy(n_classes)
    shape: Parameters = {"grow_policy": "SymmetricTree", "depth": settings.max_depth}
    if settings.grower == "leafwise":
        shape = {
            "grow_policy": "Lossguide",
            "depth": 16,
            "max_leaves": settings.leaves,
            "min_data_in_leaf": settings.min_data_in_leaf,
        }
    return shape | {
        "iterations": settings.n_estimators,
        "learning_rate": scale * settings.learning_rate,
        "border_count": settings.max_bin - 1,
        "l2_leaf_reg": scale * settings.lambda_l2,
        "boosting_type": "Plain",
        "bootstrap_type": "No",
        "random_strength": 0,
        "score_function": "NewtonL2" if settings.device == "cuda" and n_classes <= 2 else "L2",
        "leaf_estimation_method": "Newton",
        "leaf_estimation_iterations": 1,
        "leaf_estimation_backtracking": "No",
        "boost_from_average": n_classes <= 2,
        "task_type": "GPU" if settings.device == "cuda" else "CPU",
        "thread_count": settings.n_jobs,
        "allow_writing_files": False,
        "verbose": False,
    }


def _scikit_learn(settings: Settings, n_classes: int) -> Parameters:
    """The hessian floor is fixed at 0.001, and threads follow the process's OpenMP limit."""
    if settings.device != "cpu":
        raise RuntimeError("it trains only on the CPU")
    return {
        "max_iter": settings.n_estimators,
        "learning_rate": settings.learning_rate,
        "max_depth": settings.max_depth,
        "max_leaf_nodes": settings.leaves,
        "max_bins": settings.max_bin,
        "l2_regularization": settings.lambda_l2,
        "min_samples_leaf": settings.min_data_in_leaf,
        "early_stopping": False,
        "random_state": 0,
    }


def _bonsai_watch(metric: Watched, X: Any, y: Any) -> tuple[Parameters, Parameters]:
    return {"scoring": "roc_auc" if metric == "auc" else None}, {"X_val": X, "y_val": y}


def _bonsai_gbt_watch(metric: Watched, X: Any, y: Any) -> tuple[Parameters, Parameters]:
    return {}, {"eval_set": (X, y)}


def _xgboost_watch(metric: Watched, X: Any, y: Any) -> tuple[Parameters, Parameters]:
    name = "auc" if metric == "auc" else "logloss"
    return {"eval_metric": name}, {"eval_set": [(X, y)], "verbose": False}


def _lightgbm_watch(metric: Watched, X: Any, y: Any) -> tuple[Parameters, Parameters]:
    return {"metric": "auc" if metric == "auc" else "binary_logloss"}, {"eval_set": [(X, y)]}


def _catboost_watch(metric: Watched, X: Any, y: Any) -> tuple[Parameters, Parameters]:
    name = "AUC" if metric == "auc" else "Logloss"
    return {"eval_metric": name, "use_best_model": False}, {"eval_set": (X, y)}


def _scikit_learn_watch(metric: Watched, X: Any, y: Any) -> tuple[Parameters, Parameters]:
    """It scores only in order to stop, so it gets a patience that never runs out."""
    scoring = "roc_auc" if metric == "auc" else "loss"
    stopping = {"early_stopping": True, "n_iter_no_change": 10**6, "scoring": scoring}
    return stopping, {"X_val": X, "y_val": y}


def _bonsai_shap(model: Any, X: Any) -> Any:
    return model.predict_contributions(X)


def _bonsai_gbt_shap(model: Any, X: Any) -> Any:
    return model.pred_contribs(X)


def _lightgbm_shap(model: Any, X: Any) -> Any:
    return model.predict(X, pred_contrib=True)


def _xgboost_shap(model: Any, X: Any) -> Any:
    import xgboost

    return model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)


def _catboost_shap(model: Any, X: Any) -> Any:
    import catboost

    threads = model.get_params()["thread_count"]
    return model.get_feature_importance(catboost.Pool(X), "ShapValues", thread_count=threads)


def _bonsai_to_gpu(model: Any, X: Any, y: Any) -> Any:
    return importlib.import_module("bonsai").Dataset(X, reference=model, device="cuda")


def _bonsai_gbt_to_gpu(model: Any, X: Any, y: Any) -> Any:
    """The training rows, binned again with the same settings, get the model's cuts."""
    return importlib.import_module("bonsai").Dataset(X, y, max_bin=MAX_BIN, device="cuda")


def _xgboost_to_gpu(model: Any, X: Any, y: Any) -> Any:
    return importlib.import_module("cupy").asarray(X)


@dataclass(frozen=True)
class Library:
    """How to get a scikit-learn style estimator from a library.

    Attributes
    ----------
    module, prefix : str
        Where the estimators are, and their names less ``Regressor`` or ``Classifier``.
    translate : callable
        From settings and the number of classes to constructor arguments.
    watch : callable
        From a metric and validation rows to the further arguments of the constructor and of ``fit``
        with which a binary classifier records that metric after each round.
    usual_grower : str or None
        How it grows a tree of limited depth; None if it offers all three growers.
    predict_threads : str or None
        The argument by which ``predict`` takes a thread count, if it ignores the estimator's.
    shap : callable or None
        From a fitted estimator and rows to their exact SHAP values, if it has them.
    to_gpu : callable or None
        From a fitted estimator and its training rows to what it predicts from on a GPU.
    watches_auc : bool
    adapt : callable
        From X to what the library is given, off the clock.
    declare : callable
        From the names of X's category columns to the constructor arguments that they need.
    most_bins : int
    takes_sparse : bool
    """

    module: str
    prefix: str
    translate: Callable[[Settings, int], Parameters]
    watch: Watch
    usual_grower: Grower | None = None
    predict_threads: str | None = None
    shap: Callable[[Any, Any], Any] | None = None
    to_gpu: Callable[[Any, Any, Any], Any] | None = None
    watches_auc: bool = True
    adapt: Callable[[Any], Any] = frames.for_peer
    declare: Callable[[list[str]], Parameters] = lambda columns: {}
    most_bins: int = 65_535
    takes_sparse: bool = True

    @property
    def package(self) -> str:
        """The name of the top-level import."""
        return self.module.partition(".")[0]

    def grower_against(self, grower: Grower, settings: Settings) -> Grower:
        """Return the grower with which this library meets bonsai's `grower`."""
        if grower == "default":
            if self is LIBRARIES[OURS]:
                return grower
            grower = settings.grower
        return (self.usual_grower or grower) if settings.max_depth else "leafwise"

    def estimator_type(self, n_classes: int) -> Any:
        """Return the classifier's class, or the regressor's if `n_classes` is 0."""
        name = self.prefix + ("Classifier" if n_classes else "Regressor")
        return getattr(importlib.import_module(self.module), name)

    def estimator(self, settings: Settings, n_classes: int, **overrides: Any) -> Any:
        """Return an unfitted estimator; `overrides` go by the library's own names."""
        parameters = self.translate(settings, n_classes)
        if settings.grower == "default":
            parameters = {name: parameters[name] for name in _PLACEMENT & parameters.keys()}
        return self.estimator_type(n_classes)(**parameters | overrides)


LIBRARIES = {
    OURS: Library(
        "bonsai",
        "Bonsai",
        _bonsai,
        _bonsai_watch,
        shap=_bonsai_shap,
        to_gpu=_bonsai_to_gpu,
        adapt=lambda X: X,
    ),
    NAMESAKE: Library(
        "bonsai",
        "Bonsai",
        _bonsai_gbt,
        _bonsai_gbt_watch,
        shap=_bonsai_gbt_shap,
        to_gpu=_bonsai_gbt_to_gpu,
        watches_auc=False,
        takes_sparse=False,
        adapt=partial(frames.for_peer, adapt=frames.as_codes),
    ),
    "xgboost": Library(
        "xgboost",
        "XGB",
        _xgboost,
        _xgboost_watch,
        "depthwise",
        shap=_xgboost_shap,
        to_gpu=_xgboost_to_gpu,
        declare=lambda columns: {"enable_categorical": True},
    ),
    "lightgbm": Library(
        "lightgbm", "LGBM", _lightgbm, _lightgbm_watch, "leafwise", shap=_lightgbm_shap
    ),
    "catboost": Library(
        "catboost",
        "CatBoost",
        _catboost,
        _catboost_watch,
        "oblivious",
        "thread_count",
        _catboost_shap,
        adapt=partial(frames.for_peer, adapt=frames.missing_as_level),
        declare=lambda columns: {"cat_features": columns},
    ),
    "scikit-learn": Library(
        "sklearn.ensemble",
        "HistGradientBoosting",
        _scikit_learn,
        _scikit_learn_watch,
        "leafwise",
        adapt=partial(frames.for_peer, adapt=frames.many_levels_as_codes),
        most_bins=255,
        takes_sparse=False,
    ),
}
