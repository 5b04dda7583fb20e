"""The parts of the estimators' docstrings that are the same in all."""

import inspect
import re
from typing import TypeVar

_PARAMETERS = """\
n_estimators : int or "auto", default="auto"
    Boosting rounds. "auto" is 250 to 1,000; what suits a given rate; or 2,000 with early stopping.
learning_rate : float or "auto", default="auto"
    What every leaf is multiplied by. "auto" suits the rounds, and the data's size and noise.
grower : {"depthwise", "leafwise", "oblivious"} or "auto", default="auto"
    Split every node of a level, the best leaf, or a whole level by one split. "auto" is leafwise,
    unless nothing else shapes the trees and oblivious ones predict hidden rows clearly better.
multi_strategy : {"auto", "one_output_per_tree", "multi_output_tree"}, default="auto"
    With several classes, targets or quantiles: whether a round's trees share their splits, which
    is far quicker. "auto" shares them where that suits the data and the other parameters.
max_depth : int, "auto" or None, default="auto"
    "auto" is 6, but unlimited when leafwise. None is unlimited. Oblivious trees take 1 to 16.
max_leaves : int, "auto" or None, default="auto"
    Leafwise only. "auto" is from 3 to 63, by the data. None is unlimited.
min_data_in_leaf : int or "auto", default="auto"
    The fewest rows in a leaf, whatever their weights. "auto" is from 1 to 20, by the data. The
    oblivious grower ignores it.
min_child_hess : float or "auto", default="auto"
    The least sum of weighted hessians in a leaf. "auto" is a thousandth of `lambda_l2`'s.
lambda_l2 : float or "auto", default="auto"
    The L2 penalty on leaf values. "auto" is 1, times the scale of the weights and of the hessian.
lambda_l1 : float, default=0.0
    The L1 penalty on leaf values.
min_gain_to_split : float, default=0.0
    The least gain of a split, or of an oblivious level.
feature_fraction, feature_fraction_bynode : float or "auto", default="auto"
    The share of columns that a tree draws, and of those a node, or an oblivious level. "auto" is
    usually 0.8 and 0.4; 1 under 30 rounds, or where that predicts hidden rows better.
sampler : {"bernoulli", "goss"}, default="bernoulli"
    How each round draws its rows.
subsample : float or "auto", default="auto"
    For "bernoulli": the chance of each row. "auto" is 0.9 or 0.6; 1 under 30 rounds or 40 rows.
goss_top_rate, goss_other_rate : float, default=0.2 and 0.1
    For "goss": the share of rows kept for their large gradients, and drawn from the rest.
dart_drop_rate : float, default=0.0
    Above 0 turns DART on: the chance that a round ignores each earlier one.
monotone_constraints : sequence, dict or None, default=None
    -1, 0 or 1 for each column, or a dict of them by column name or index.
interaction_constraints : list of groups or None, default=None
    Columns, by name or index, share a path only within a group. The rest form one more group.
max_bin : int, default=255
    The most bins of a feature, the missing bin included; up to 65,536.
missing : float, default=nan
    A further value that means missing, in `fit` and in the predict methods.
categorical_features : "from_dtype", list or None, default="from_dtype"
    The columns to split by sets of categories: the text and category columns of a frame; or those
    given by names, indices or a mask; or none.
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
    and the first decides early stopping.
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
    The parameters as resolved.
history_ : dict
    The "train" and "validation" loss of each round that ran; empty arrays without a validation
    set. With `scoring`, the negated score; a list adds keys such as "validation_roc_auc".
feature_importances_ : array of shape (n_features,)
    Each feature's share of the total gain.
n_features_in_ : int
feature_names_in_ : array of shape (n_features,)
    Only if X had a string among its column names."""

Estimator = TypeVar("Estimator", bound=type)


def with_shared_docs(estimator: Estimator) -> Estimator:
    if estimator.__doc__:  # python -OO drops docstrings
        text = inspect.cleandoc(estimator.__doc__)
        own = inspect.signature(estimator).parameters
        entries = re.split(r"\n(?=\w)", _PARAMETERS)
        kept = "\n".join(
            e
            for e in entries
            if re.split("[ ,]", e)[0] in own and f"\n{e.split()[0]} :" not in text
        )
        estimator.__doc__ = text.format(parameters=kept, attributes=_ATTRIBUTES)
    return estimator
