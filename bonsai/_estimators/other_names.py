"""What other boosters call things, and bonsai's way for each. No name here is an alias."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from sklearn.base import BaseEstimator

Function = TypeVar("Function", bound=Callable[..., Any])

# By bonsai's way: the names of parameters, of arguments of `fit` and `predict`, and of attributes.
_NAMES = {
    "objective": "loss loss_function application",
    "quantile": "quantile_alpha",
    "lambda_l1 for a penalty, or quantile or huber_delta for those objectives": "alpha",
    "huber_delta": "huber_slope",
    "tweedie_power": "tweedie_variance_power",
    "n_estimators": (
        "max_iter iterations num_iterations num_boost_round num_round num_rounds num_trees"
    ),
    "learning_rate": "eta shrinkage_rate",
    "grower": "grow_policy",
    "max_depth": "depth",
    "max_leaves": "max_leaf_nodes num_leaves",
    "min_data_in_leaf": "min_samples_leaf min_child_samples min_data",
    "min_child_hess": "min_child_weight min_sum_hessian_in_leaf min_sum_hessian",
    "lambda_l2": "l2_regularization reg_lambda l2_leaf_reg lambda",
    "lambda_l2 or min_child_hess to hold back large leaves": "max_delta_step path_smooth",
    "lambda_l1": "reg_alpha",
    "min_gain_to_split": "gamma min_split_gain min_split_loss",
    "feature_fraction": "colsample_bytree sub_feature",
    "feature_fraction_bynode": (
        "max_features colsample_bynode colsample_bylevel rsm extra_trees random_strength"
    ),
    "subsample, which draws in every round": (
        "bagging_fraction subsample_freq bagging_freq sub_row bagging_temperature"
    ),
    "sampler='goss'": "data_sample_strategy",
    "sampler": "sampling_method bootstrap_type",
    "sampler='goss' or dart_drop_rate, or neither": "boosting boosting_type booster",
    "goss_top_rate": "top_rate",
    "goss_other_rate": "other_rate",
    "dart_drop_rate": "rate_drop drop_rate skip_drop max_drop",
    "monotone_constraints": "monotonic_cst monotone_constraints_method",
    "interaction_constraints": "interaction_cst",
    "max_bin": "max_bins border_count subsample_for_bin min_data_in_bin",
    "missing=0": "zero_as_missing",
    "the parameter categorical_features; a frame's text and categories need nothing": (
        "enable_categorical categorical_feature cat_features feature_types"
    ),
    "encode_categories, which tunes itself": (
        "simple_ctr max_ctr_complexity one_hot_max_size max_cat_to_onehot max_cat_threshold "
        "cat_smooth cat_l2 min_data_per_group"
    ),
    "the parameter early_stopping_rounds, which keeps the best round": (
        "n_iter_no_change early_stopping_round early_stopping early_stopping_rounds od_type "
        "od_wait use_best_model"
    ),
    "validation_fraction": "eval_fraction",
    "the parameter scoring": "eval_metric metric metrics feval custom_metric custom_loss",
    "the classifier's class_weight, as in {1: weight} or 'balanced'": (
        "scale_pos_weight is_unbalance class_weights auto_class_weights class_weight"
    ),
    "warm_start=True, on this estimator or one from from_lightgbm or from_xgboost": (
        "xgb_model init_model"
    ),
    "device='cuda' for a GPU; the trees always come from histograms": (
        "device_type task_type tree_method gpu_id gpu_device_id devices predictor"
    ),
    "n_jobs": "thread_count num_threads num_thread nthread",
    "random_state": "random_seed seed bagging_seed feature_fraction_seed",
    "the parameter verbose": "verbosity silent verbose verbose_eval logging_level metric_period",
    "fit(X_val=, y_val=)": "eval_set eval_X eval_y eval_names evals valid_sets",
    "fit(sample_weight_val=)": "eval_sample_weight sample_weight_eval_set eval_class_weight",
    "fit(offset=), or the parameter offset_column": "base_margin init_score baseline",
    "fit(offset_val=)": "base_margin_eval_set eval_init_score",
    "fit(callbacks=)": "callbacks",
    "BonsaiRanker's fit(groups=), with a query id for each row": "group qid group_id",
    "BonsaiRanker's fit(groups_val=)": "eval_group eval_qid",
    "BonsaiRanker's scoring, as in 'ndcg@5'": "eval_at ndcg_eval_at",
    "a frame with named columns": "feature_name feature_names",
    "nothing, as it comes from y": "num_class classes_count base_score boost_from_average",
    "nothing, as bonsai has no such choice": (
        "use_label_encoder validate_parameters validate_features force_col_wise force_row_wise "
        "deterministic allow_writing_files train_dir plot linear_tree num_parallel_tree "
        "feature_weights text_features embedding_features save_snapshot snapshot_file"
    ),
    "model_.predict_raw(X)": "raw_score output_margin",
    "model_.predict_raw(X, n_rounds), or staged_predict": (
        "num_iteration start_iteration iteration_range ntree_limit ntree_start ntree_end"
    ),
    "predict, predict_proba or model_.predict_raw": "prediction_type",
    "predict_contributions(X)": "pred_contrib pred_contribs",
    "predict_interactions(X)": "pred_interactions",
    "apply(X)": "pred_leaf calc_leaf_indexes",
    "model_.importance(kind)": "importance_type get_feature_importance feature_importance",
    "n_iter_, the rounds kept": (
        "best_iteration best_iteration_ get_best_iteration best_ntree_limit n_estimators_ "
        "tree_count_"
    ),
    "history_, in which lower is better": (
        "evals_result evals_result_ get_evals_result best_score best_score_ get_best_score"
    ),
    "model_": "booster_ get_booster",
    "params_": "objective_ get_all_params get_xgb_params",
    "feature_names_in_": "feature_name_ feature_names_",
    "n_features_in_": "n_features_",
    "len(classes_)": "n_classes_",
    "save(path)": "save_model",
    "bonsai.load(path)": "load_model",
}
# By parameter and bonsai's way: values.
_VALUES: dict[str, dict[str, tuple[Any, ...]]] = {
    "max_depth": {"None for no limit": (-1, 0)},
    "max_leaves": {"None for no limit": (0,)},
    "verbose": {"0": (-1,)},
    "device": {"'cuda'": ("gpu", "GPU")},
    "n_jobs": {"-1 for all cores, or None for automatic": (0,)},
    "objective": {
        "the regressor's 'squared_error'": ("reg:squarederror", "regression", "l2", "mse", "RMSE"),
        "the regressor's 'absolute_error'": (
            *("reg:absoluteerror", "regression_l1"),
            *("l1", "mae", "MAE"),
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
        "BonsaiRanker": (
            "lambdarank",
            "rank_xendcg",
            "rank:ndcg",
            "rank:pairwise",
            "rank:map",
            "YetiRank",
        ),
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
    estimator: Any, method: str, given: Iterable[str], known: Collection[str] = ()
) -> None:
    """Answer all the names of other libraries at once. Other unknown ones are the caller's."""
    if found := [name for name in given if name not in known and name in WAYS]:
        owner = type(estimator).__name__ + ("" if method == "__init__" else f".{method}")
        answers = [f"For {name}, use {WAYS[name]}." for name in found]
        answers += estimator._notes_on_names if method in ("__init__", "set_params", "fit") else ()
        error = ValueError if method == "set_params" else TypeError
        raise error(f"{owner} does not take {' or '.join(map(repr, found))}. {' '.join(answers)}")


class Teaching(BaseEstimator):
    """An estimator that answers other libraries' names in `set_params` and as attributes."""

    _notes_on_names: ClassVar[tuple[str, ...]] = ()  # follow an answer about a parameter or `fit`

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn.

        Parameters
        ----------
        **params
            New values, by name.
        """
        if not WAYS.keys().isdisjoint(params):
            check_names(self, "set_params", params, self.get_params(deep=False))
        super().set_params(**params)
        return self

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name in WAYS:
                owner = type(self).__name__
                raise AttributeError(f"{owner} has no attribute {name!r}. Use {WAYS[name]}.")
            return object.__getattribute__(self, name)


def teaching(method: Function) -> Function:
    """Have a method say what to use in place of another library's keyword."""
    known = inspect.signature(method).parameters

    @functools.wraps(method)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        check_names(self, method.__name__, keywords, known)
        return method(self, *arguments, **keywords)

    return checked  # type: ignore[return-value]


def refusing_others(method: Function) -> Function:
    """Hide from its signature the `**others` that a method passes to `refuse`.

    This serves in place of `teaching` where a wrapper would slow the prediction of one row.
    """
    signature = inspect.signature(method)
    shown = [own for own in signature.parameters.values() if own.kind is not own.VAR_KEYWORD]
    method.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return method


def refuse(estimator: Any, method: str, others: Collection[str]) -> None:
    check_names(estimator, method, others)
    raise TypeError(
        f"{type(estimator).__name__}.{method}() got an unexpected keyword argument {min(others)!r}"
    )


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
