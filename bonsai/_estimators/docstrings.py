"""The parts of the estimators' docstrings that are the same in all."""

import inspect
import re
from typing import TypeVar

_PARAMETERS = """\
n_estimators : int or "auto", default="auto"
    The number of boosting rounds. "auto" is 250 to 1,000, by the data. If `learning_rate` is given
    it is the number that suits that rate, and with early stopping it is at most 2,000.
learning_rate : float or "auto", default="auto"
    A factor on every leaf. "auto" follows the rounds, and the size and noise of the data.
grower : {"depthwise", "leafwise", "oblivious"} or "auto", default="auto"
    "depthwise" splits every node of a level, "leafwise" the best leaf, and "oblivious" gives a
    whole level one split. "auto" is leafwise, unless no other parameter shapes the trees and
    oblivious ones predict held-out rows clearly better.
multi_strategy : {"auto", "one_output_per_tree", "multi_output_tree"}, default="auto"
    With several classes, targets or quantiles: whether a round's trees share their splits, which
    is far quicker. "auto" shares them where that suits the data and the other parameters.
max_depth : int, "auto" or None, default="auto"
    The most splits from root to leaf, or None for no limit. "auto" is 6, but no limit for leafwise
    trees. Oblivious trees take 1 to 16.
max_leaves : int, "auto" or None, default="auto"
    The most leaves of a leafwise tree, or None for no limit. "auto" is from 3 to 63, by the data,
    and up to 127 for a tree that several outputs share.
min_data_in_leaf : int or "auto", default="auto"
    The fewest rows in a leaf, whatever their weights. "auto" is from 1 to 20, by the data. The
    oblivious grower ignores it.
min_child_hess : float or "auto", default="auto"
    The least sum of weighted hessians in a leaf. "auto" is 0.001, scaled as `lambda_l2` is.
lambda_l2 : float or "auto", default="auto"
    The L2 penalty on leaf values. "auto" is 1, times the scale of the weights and of the hessian.
lambda_l1 : float, default=0.0
    The L1 penalty on leaf values.
min_gain_to_split : float, default=0.0
    The least gain of a split, or of an oblivious level.
feature_fraction : float or "auto", default="auto"
    The share of the columns that each tree draws. "auto" is usually 0.8 or 1.
feature_fraction_bynode : float or "auto", default="auto"
    The share of its tree's columns that each node or oblivious level draws. "auto" is usually 0.4
    or 1.
sampler : {"bernoulli", "goss"}, default="bernoulli"
    How each round draws its rows: all with the same chance, or by the size of their gradients.
subsample : float or "auto", default="auto"
    For "bernoulli": each row's chance of being drawn. "auto" is usually 0.9 or 0.6.
goss_top_rate : float, default=0.2
    For "goss": the share of the rows that is kept for having the largest gradients.
goss_other_rate : float, default=0.1
    For "goss": the share of all rows that is drawn from the rest.
dart_drop_rate : float, default=0.0
    Above 0 turns DART on: the chance that a round ignores each earlier one.
monotone_constraints : sequence, dict or None, default=None
    1 (rising), -1 (falling) or 0 (free) for each column, or a dict of those by name or index.
interaction_constraints : list of groups or None, default=None
    Columns, by name or index, share a path only within a group. The rest form one more group.
max_bin : int, default=255
    The most bins of a feature, the missing bin included; up to 65,536.
missing : float, default=nan
    A further value that means missing, in `fit` and in the predict methods.
categorical_features : "from_dtype", list or None, default="from_dtype"
    The categorical columns. "from_dtype" takes the text, category and interval columns of a frame.
    A list gives them by name, by index or as a mask, and None gives none.
encode_categories : bool, default=True
    An ordered category keeps its order, and a column of over 16 categories also offers their counts
    and their effects on the target, each from other rows.
encode_dates : bool, default=True
    A column of dates also offers its calendar parts, and text of ISO dates counts as dates.
offset_column : str, int or None, default=None
    A column of X that is added to the raw score, such as a log exposure, and is no feature.
early_stopping_rounds : int or None, default=None
    Stop after this many rounds without a better validation loss, and keep the best round.
validation_fraction : float, default=0.1
    The share of rows that early stopping holds out when `fit` gets no `X_val`.
scoring : str, callable, list or None, default=None
    A scikit-learn scorer to watch in place of the objective's loss. Of a list, all are recorded
    and the first decides early stopping. A callable also gets `sample_weight=` if there is one.
warm_start : bool, default=False
    Add rounds to the fitted model, until it has `n_estimators`. Constraints cannot be tightened.
device : str, default="cpu"
    "cpu", "cuda" or "cuda:N". The model is the same on each.
n_jobs : int or None, default=None
    Threads. None is automatic, up to 16; -1 is every usable core.
random_state : int, RandomState or None, default=0
    Seeds the sampling of rows and columns, DART and the hold-out.
verbose : int, default=0
    1 shows a progress bar."""

_ATTRIBUTES = """\
model_ : Model
    The trees.
n_iter_ : int
    The rounds kept.
params_ : dict
    The parameters of the last fit, with the values that "auto" and `random_state` came to.
history_ : dict
    The "train" and "validation" loss of each round that ran, as arrays that are empty without a
    validation set. With `scoring` they hold the negated score, so lower is always better, and a
    list of scorers adds keys such as "validation_roc_auc".
feature_importances_ : array of shape (n_features,)
    Each feature's share of the total gain.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : array of shape (n_features,)
    The names of the columns, if X had a string among them."""

# The arguments that mean the same in every method.
_ARGUMENTS = {
    "X": "array, frame, Arrow table, sparse matrix or Dataset, of shape (n_rows, n_features)\n"
    "    Rows with the columns of `fit`, in the same order.",
    "y": "array-like\n    The true targets, in the form that `fit` takes.",
    "sample_weight": "array-like of shape (n_rows,), optional\n    Each row's weight.",
    "groups": "array-like of shape (n_rows,)\n    Each row's query.",
    "offset": "float or array-like, optional\n"
    "    Added to each row's raw score. It is required if `fit` had one.",
    "coverage": "float, default=0.9\n    The share of targets that the intervals should hold.",
    "times": "array-like of shape (n_times,)\n    Times, in the unit that `fit` had.",
    "path": "str or path\n    The file to write.",
}

Estimator = TypeVar("Estimator", bound=type)


def with_argument_docs(estimator: Estimator) -> Estimator:
    """Give a Parameters section to each of bonsai's public methods that has none."""
    for name, method in inspect.getmembers(estimator, inspect.isfunction):
        text = inspect.cleandoc(method.__doc__ or "")
        if name[0] == "_" or not method.__module__.startswith("bonsai") or "Parameters\n" in text:
            continue
        own = [each for each in inspect.signature(method).parameters if each in _ARGUMENTS]
        if text and own:
            entries = "\n".join(f"{each} : {_ARGUMENTS[each]}" for each in own)
            summary, title, rest = text.partition("\n\nReturns\n")
            method.__doc__ = f"{summary}\n\nParameters\n----------\n{entries}{title}{rest}"
    return estimator


def with_shared_docs(estimator: Estimator) -> Estimator:
    if estimator.__doc__:  # python -OO drops docstrings
        text = inspect.cleandoc(estimator.__doc__)
        own = inspect.signature(estimator).parameters
        entries = re.split(r"\n(?=\w)", _PARAMETERS)
        kept = "\n".join(
            e for e in entries if (name := e.split()[0]) in own and f"\n{name} :" not in text
        )
        estimator.__doc__ = text.format(parameters=kept, attributes=_ATTRIBUTES)
    return with_argument_docs(estimator)
