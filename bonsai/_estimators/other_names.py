"""What other boosters call things, and bonsai's way for each. No name here is an alias."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# By bonsai's way: the names of parameters, of arguments of `fit` and of attributes.
_NAMES = {
    "objective": "loss loss_function",
    "quantile": "quantile_alpha",
    "lambda_l1 for a penalty, or quantile or huber_delta for those objectives": "alpha",
    "huber_delta": "huber_slope",
    "tweedie_power": "tweedie_variance_power",
    "n_estimators": "max_iter iterations num_iterations num_boost_round num_round",
    "learning_rate": "eta shrinkage_rate",
    "grower": "grow_policy",
    "max_depth": "depth",
    "max_leaves": "max_leaf_nodes num_leaves",
    "min_data_in_leaf": "min_samples_leaf min_child_samples",
    "min_child_hess": "min_child_weight min_sum_hessian_in_leaf",
    "lambda_l2": "l2_regularization reg_lambda l2_leaf_reg",
    "lambda_l1": "reg_alpha",
    "min_gain_to_split": "gamma min_split_gain min_split_loss",
    "feature_fraction": "colsample_bytree",
    "feature_fraction_bynode": "max_features colsample_bynode colsample_bylevel rsm",
    "subsample, which draws in every round": "bagging_fraction subsample_freq bagging_freq",
    "sampler='goss'": "data_sample_strategy",
    "sampler='goss' or dart_drop_rate, or neither": "boosting boosting_type booster",
    "goss_top_rate": "top_rate",
    "goss_other_rate": "other_rate",
    "dart_drop_rate": "rate_drop drop_rate",
    "monotone_constraints": "monotonic_cst",
    "interaction_constraints": "interaction_cst",
    "max_bin": "max_bins border_count",
    "missing=0": "zero_as_missing",
    "the parameter categorical_features; a frame's text and categories need nothing": (
        "enable_categorical categorical_feature cat_features"
    ),
    "encode_categories": "simple_ctr",
    "the parameter early_stopping_rounds": (
        "n_iter_no_change early_stopping_round early_stopping early_stopping_rounds"
    ),
    "validation_fraction": "eval_fraction",
    "the parameter scoring": "eval_metric metric",
    "the classifier's class_weight, as in {1: weight} or 'balanced'": (
        "scale_pos_weight is_unbalance class_weights auto_class_weights"
    ),
    "warm_start=True, on this estimator or one from from_lightgbm or from_xgboost": (
        "xgb_model init_model"
    ),
    "device='cuda' for a GPU; the trees always come from histograms": (
        "device_type task_type tree_method gpu_id"
    ),
    "n_jobs": "thread_count num_threads nthread",
    "random_state": "random_seed seed",
    "the parameter verbose": "verbosity silent verbose",
    "fit(X_val=, y_val=)": "eval_set eval_X eval_y",
    "fit(sample_weight_val=)": "eval_sample_weight sample_weight_eval_set",
    "fit(offset=), or the parameter offset_column": "base_margin init_score baseline",
    "BonsaiRanker's fit(groups=), with a query id for each row": "group qid group_id",
    "BonsaiRanker's fit(groups_val=)": "eval_group eval_qid",
    "model_.importance(kind)": "importance_type get_feature_importance",
    "n_iter_, the rounds kept": "best_iteration best_iteration_ n_estimators_ tree_count_",
    "history_, in which lower is better": "evals_result evals_result_ best_score best_score_",
    "model_": "booster_ get_booster",
    "feature_names_in_": "feature_name_",
    "save(path)": "save_model",
    "bonsai.load(path)": "load_model",
}
# By parameter and bonsai's way: values.
_VALUES: dict[str, dict[str, tuple[Any, ...]]] = {
    "max_depth": {"None for no limit": (-1, 0)},
    "max_leaves": {"None for no limit": (0,)},
    "verbose": {"0": (-1,)},
    "device": {"'cuda'": ("gpu",)},
    "objective": {
        "the regressor's 'squared_error'": ("reg:squarederror", "regression", "l2", "mse", "RMSE"),
        "the regressor's 'absolute_error'": (
            "reg:absoluteerror",
            "regression_l1",
            "l1",
            "mae",
            "MAE",
        ),
        "the regressor's 'huber'": ("reg:pseudohubererror", "Huber"),
        "the regressor's 'quantile'": ("reg:quantileerror", "Quantile", "MultiQuantile"),
        "the regressor's 'poisson'": ("count:poisson", "Poisson"),
        "the regressor's 'gamma'": ("reg:gamma",),
        "the regressor's 'tweedie'": ("reg:tweedie", "Tweedie"),
        "BonsaiClassifier, whose default suits any number of classes": (
            *("binary:logistic", "multi:softprob", "multi:softmax"),
            *("binary", "multiclass", "Logloss", "MultiClass"),
        ),
        "BonsaiRanker": ("lambdarank", "rank:ndcg", "rank:pairwise", "rank:map", "YetiRank"),
        "BonsaiSurvival": ("survival:cox", "survival:aft", "cox", "aft"),
    },
    "scoring": {
        "'roc_auc'": ("auc", "AUC"),
        "'average_precision'": ("aucpr",),
        "'neg_log_loss'": ("logloss", "mlogloss", "binary_logloss", "multi_logloss", "log_loss"),
        "'neg_root_mean_squared_error'": ("rmse", "RMSE"),
        "'neg_mean_squared_error'": ("l2", "mse"),
        "'neg_mean_absolute_error'": ("l1", "mae", "MAE"),
        "'accuracy'": ("error", "merror", "binary_error", "multi_error"),
    },
}
WAYS = {name: way for way, names in _NAMES.items() for name in names.split()}


def way_of_value(name: str, value: Any) -> str | None:
    ways = _VALUES.get(name, {}) if type(value) in (str, int) else {}
    return next((way for way, values in ways.items() if value in values), None)


def check_names(
    given: Iterable[str], known: Collection[str], owner: str, error: type[Exception]
) -> None:
    """Answer all the names of other libraries at once. Other unknown ones are the caller's."""
    if found := [name for name in given if name not in known and name in WAYS]:
        answers = " ".join(f"For {name}, use {WAYS[name]}." for name in found)
        raise error(f"{owner} does not take {' or '.join(map(repr, found))}. {answers}")


def teaching(method: Function) -> Function:
    """Have a constructor or `fit` say what to use in place of another library's keyword."""
    known = inspect.signature(method).parameters

    @functools.wraps(method)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        owner = type(self).__name__ + (
            "" if method.__name__ == "__init__" else f".{method.__name__}"
        )
        check_names(keywords, known, owner, TypeError)
        return method(self, *arguments, **keywords)

    return checked  # type: ignore[return-value]


def check_is_scorer(scorer: Any) -> None:
    """A metric takes the truth and predictions, and a scorer an estimator, X and y."""
    if not inspect.isfunction(scorer) and not isinstance(scorer, functools.partial):
        return
    given = list(inspect.signature(scorer).parameters.values())
    places = [
        own.name for own in given if own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)
    ]
    takes_more = any(own.kind is own.VAR_POSITIONAL for own in given)
    if places[:1] == ["y_true"] or (len(places) < 3 and not takes_more):
        name = getattr(scorer, "__name__", "metric")
        raise ValueError(
            f"scoring takes a scorer, which is called as (estimator, X, y), and {name} is a "
            f"metric. Pass a name from sklearn.metrics.get_scorer_names(), or "
            f"make_scorer({name}), with greater_is_better=False for a loss and "
            "response_method='predict_proba' for probabilities."
        )


def check_is_callback(callback: Any) -> None:
    if (library := str(getattr(callback, "__module__", "")).partition(".")[0]) in (
        "lightgbm",
        "xgboost",
    ):
        raise ValueError(
            f"callbacks cannot take those of {library}. Use the parameters early_stopping_rounds "
            "and verbose, read history_, or pass a function of one argument."
        )
