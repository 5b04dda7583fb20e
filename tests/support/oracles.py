"""Slow, obvious versions of the kernels. They share no code with the library."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

SAME_GAIN = 1e-9  # closer gains are equal; the tests' gradients leave real differences far larger


def random_hash(key, *indices):
    """Chain SplitMix64: each index picks an output of the stream that the key seeds."""
    for index in indices:
        key = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def uniform(key, n):
    return np.array([(random_hash(key, index) >> 12) / 2**52 for index in range(n)])


def random_subset(items, fraction, key):
    count = max(1, math.floor(fraction * len(items) + 0.5))
    return sorted(sorted(items, key=lambda item: random_hash(key, item))[:count])


def bins_of(column, cuts):
    return np.where(np.isnan(column), len(cuts) + 1, (column[:, None] > cuts).sum(axis=1))


def softmax(scores):
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def derivatives(loss, parameter, y, scores):
    """Return the gradients and hessians at scores of shape (n_rows, n_outputs)."""
    y, ones = y[:, None], np.ones_like(scores)
    if loss == "squared":
        return scores - y, ones
    if loss == "pinball":
        return (1 - parameter) * (scores > y) - parameter * (scores < y), ones
    if loss == "huber":
        return np.clip(scores - y, -parameter, parameter), ones
    if loss == "logistic":
        p, q = 1 / (1 + np.exp(-scores)), 1 / (1 + np.exp(scores))
        return (1 - y) * p - y * q, np.maximum(p * q, 1e-16)
    if loss == "tilted":
        g, h = derivatives("logistic", 0.0, y[:, 0], scores)
        return np.where(y, parameter, 1) * g, np.where(y, parameter, 1) * h
    if loss == "aft":
        noise = (np.log(np.abs(y)) + scores) / parameter
        p, q = 1 / (1 + np.exp(-noise)), 1 / (1 + np.exp(noise))
        g = p - (y > 0) * q
        return parameter * g, np.maximum((1 + (y > 0)) * p * q, np.abs(g) / (2 + np.abs(noise)))
    if loss == "softmax":
        p = softmax(scores)
        return p - (y == np.arange(scores.shape[1])), np.maximum(p * (1 - p), 1e-6)
    predicted, observed = np.exp((2 - parameter) * scores), y * np.exp((1 - parameter) * scores)
    return predicted - observed, predicted + np.clip(parameter - 1, 1 / 4, 3 / 4) * (
        observed - predicted
    )


def fixed_point_shift(values, sum_bits):
    """Return the s for which a tree stores round(value * 2^s)."""
    sizes = sorted(Fraction(2) ** (math.frexp(v)[1] - 1) if v else 0 for v in values.tolist())
    n = len(sizes)
    if not any(sizes):
        return 0
    usual = sum(sizes[: n - min(64 + n // 1024, n // 4)]) or sum(sizes)
    wanted = max(14, 30 - n.bit_length()) - math.frexp(usual / n)[1]
    return min(wanted, sum_bits - 2 - math.frexp(sum(sizes))[1])


def weighted_quantile(values, weights, quantile):
    """Return the value at which the weight reaches a share; between two values, their mean."""
    order = np.argsort(values)
    values, passed = values[order], np.cumsum(weights[order])
    target = quantile * passed[-1]
    above = values[passed > target]
    return (values[passed >= target][0] + (above[0] if len(above) else values[-1])) / 2


def leaf_statistic(residuals, weights, quantile, delta=0.0):
    centre = weighted_quantile(residuals, weights, quantile)
    return centre + np.average(np.clip(residuals - centre, -delta, delta), weights=weights)


def goes_left(column, threshold, missing_left):
    return np.where(np.isnan(column), bool(missing_left), column <= threshold)


@dataclass
class Node:
    rows: np.ndarray
    key: int
    path: tuple = ()  # 0 for each step left, 1 for each step right
    used: frozenset = frozenset()
    bounds: tuple = (-math.inf, math.inf)
    split: tuple | None = None  # feature, threshold, missing_left
    gain: float = 0.0


class Grower:
    """Grows the first tree of a fit by trying every split on the raw rows.

    `params` are the estimator's, resolved, and `cuts` has an array a feature.
    """

    def __init__(self, X, cuts, gradients, hessians, weights, params):
        self.X, self.cuts, self.weights, self.params = X, cuts, weights, params
        self.g, self.h = gradients * weights, hessians * weights
        self.monotone = params["monotone_constraints"] or [0] * X.shape[1]

    def grow(self):
        """Return the arrays of a `Forest` of that one tree."""
        params, seed = self.params, self.params["random_state"]
        self.features = random_subset(
            range(self.X.shape[1]), params["feature_fraction"], random_hash(seed, 1, 0, 0)
        )
        rows = uniform(random_hash(seed, 0, 0), len(self.X)) < params["subsample"]
        root = Node(rows, random_hash(seed, 2, 0, 0))
        return self.oblivious(root) if params["grower"] == "oblivious" else self.dense(root)

    def value(self, rows, bounds=(-math.inf, math.inf)):
        g, curvature = self.g[rows].sum(), self.h[rows].sum() + self.params["lambda_l2"]
        shrunk = math.copysign(max(abs(g) - self.params["lambda_l1"], 0), g)
        return min(max(-shrunk / curvature if curvature else 0.0, bounds[0]), bounds[1])

    def score(self, rows, bounds):
        """Return twice the fall in the penalised loss, which is T(G)^2 / (H + l2) if unbounded."""
        value = self.value(rows, bounds)
        linear = self.g[rows].sum() * value + self.params["lambda_l1"] * abs(value)
        return -2 * linear - (self.h[rows].sum() + self.params["lambda_l2"]) * value**2

    def divide(self, node, split):
        left = goes_left(self.X[:, split[0]], *split[1:])
        return node.rows & left, node.rows & ~left

    def gain(self, node, split, min_rows):
        """Return a split's gain, or 0 if a child would be under a floor."""
        children = self.divide(node, split)
        for rows in children:
            if rows.sum() < min_rows or self.h[rows].sum() < self.params["min_child_hess"]:
                return 0.0
        scores = [self.score(rows, node.bounds) for rows in (*children, node.rows)]
        return scores[0] + scores[1] - scores[2]

    def dense_gain(self, nodes, split):
        (node,) = nodes
        if direction := self.monotone[split[0]]:
            left, right = (self.value(rows, node.bounds) for rows in self.divide(node, split))
            if direction * (right - left) < 0:
                return 0.0
        return self.gain(node, split, self.params["min_data_in_leaf"])

    def level_gain(self, nodes, split):
        return sum(self.gain(node, split, 1) for node in nodes if node.rows.any())

    def allowed_features(self, node):
        groups = [set(group) for group in self.params["interaction_constraints"] or []]
        groups.append(set(range(self.X.shape[1])).difference(*groups))
        joinable = [f for f in self.features if any(node.used | {f} <= g for g in groups)]
        fraction = self.params["feature_fraction_bynode"]
        return random_subset(joinable, fraction, random_hash(node.key, 2))

    def best_split(self, nodes, gain_of):
        """Return the split that some nodes should share, or None, and its gain."""
        best, best_gain = None, 0.0
        if len(nodes[0].path) == self.params["max_depth"]:
            return None, 0.0
        for feature in self.allowed_features(nodes[0]):
            for split in itertools.product([feature], [*self.cuts[feature], math.inf], [1, 0]):
                if (gain := gain_of(nodes, split)) > best_gain + SAME_GAIN:
                    best, best_gain = split, gain
        if best is None or best_gain < self.params["min_gain_to_split"]:
            return None, 0.0
        if not any(np.isnan(self.X[node.rows, best[0]]).any() for node in nodes):
            left, right = np.any([self.divide(node, best) for node in nodes], axis=0)
            best = (*best[:2], int(self.weights[left].sum() >= self.weights[right].sum()))
        return best, best_gain

    def children(self, node, split, direction=0):
        sides = self.divide(node, split)
        bounds = [node.bounds, node.bounds]
        if direction:
            middle = sum(self.value(rows, node.bounds) for rows in sides) / 2
            bounds = [(node.bounds[0], middle), (middle, node.bounds[1])][::direction]
        used = node.used | {split[0]}
        return [
            Node(sides[side], random_hash(node.key, side), (*node.path, side), used, bounds[side])
            for side in (0, 1)
        ]

    def dense(self, root):
        budget = self.params["max_leaves"] if self.params["grower"] == "leafwise" else None
        splits, leaves, fresh = [], [], [root]
        while True:
            for node in fresh:
                node.split, node.gain = self.best_split([node], self.dense_gain)
            leaves = sorted(leaves + fresh, key=_breadth_first)
            top = max(leaf.gain for leaf in leaves)
            if top == 0 or len(leaves) == budget:
                break
            node = leaves.pop([leaf.gain > top - SAME_GAIN for leaf in leaves].index(True))
            splits.append(node)
            fresh = self.children(node, node.split, self.monotone[node.split[0]])
        paths = {node.path for node in splits}
        is_split = [node.path in paths for node in sorted(splits + leaves, key=_breadth_first)]
        return self.arrays(is_split, sorted(splits, key=_breadth_first), leaves)

    def oblivious(self, root):
        splits, level = [], [root]
        while True:
            first = level[0]
            first.split, first.gain = self.best_split(level, self.level_gain)
            if first.split is None:
                return self.arrays([], splits, level)
            splits.append(first)
            level = [child for node in level for child in self.children(node, first.split)]

    def arrays(self, is_split, splits, leaves):
        rate = self.params["learning_rate"]
        return {
            "is_split": is_split,
            "feature": [node.split[0] for node in splits],
            "threshold": [node.split[1] for node in splits],
            "missing_left": [node.split[2] for node in splits],
            "cover": [self.weights[leaf.rows].sum() for leaf in leaves],
            "gain": [node.gain for node in splits],
            "value": [rate * self.value(leaf.rows, leaf.bounds) for leaf in leaves],
        }


def _breadth_first(node):
    return len(node.path), node.path


def nested(tree):
    """Return a `Forest` of one tree as a leaf index or (split index, left, right)."""
    if tree.oblivious[0]:
        depth = len(tree.feature)

        def level(split, leaf):
            if split == depth:
                return leaf
            return split, level(split + 1, 2 * leaf), level(split + 1, 2 * leaf + 1)

        return level(0, 0)

    def node(index):
        split = int(tree.is_split[:index].sum())
        if not tree.is_split[index]:
            return index - split
        return split, node(2 * split + 1), node(2 * split + 2)

    return node(0)


def row_goes_left(tree, split, row):
    value = row[tree.feature[split]]
    if math.isnan(value):
        return bool(tree.missing_left[split])
    if not tree.set_size[split]:
        return value <= tree.threshold[split]
    words = tree.set_words[tree.set_size[:split].sum() :][: tree.set_size[split]].tolist()
    return value in [code for code in range(32 * len(words)) if words[code // 32] >> code % 32 & 1]


def leaves_of(tree, X):
    root, found = nested(tree), []
    for row in X:
        node = root
        while isinstance(node, tuple):
            node = node[1] if row_goes_left(tree, node[0], row) else node[2]
        found.append(node)
    return np.array(found, np.int32)


def worths(tree, row):
    """Return a tree's expected value for each coalition of known features."""

    def cover(node):
        return cover(node[1]) + cover(node[2]) if isinstance(node, tuple) else tree.cover[node]

    def expectation(node, known):
        if not isinstance(node, tuple):
            return tree.value[node]
        if tree.feature[node[0]] in known:
            return expectation(node[1] if row_goes_left(tree, node[0], row) else node[2], known)
        reached = [child for child in node[1:] if cover(child) > 0]
        return sum(cover(child) / cover(node) * expectation(child, known) for child in reached)

    n, root = len(row), nested(tree)
    coalitions = [frozenset(c) for k in range(n + 1) for c in itertools.combinations(range(n), k)]
    return {known: expectation(root, known) for known in coalitions}


def shapley_values(tree, row):
    """Return each feature's Shapley value over all coalitions, and the base value last."""
    n, worth = len(row), worths(tree, row)
    values = np.zeros(n)
    for known in worth:
        for feature in set(range(n)) - known:
            share = 1 / (n * math.comb(n - 1, len(known)))
            values[feature] += share * (worth[known | {feature}] - worth[known])
    return np.append(values, worth[frozenset()])


def interaction_values(tree, row):
    """Return half of each pair's Shapley interaction index. The diagonal has what is left."""
    n, worth = len(row), worths(tree, row)
    values = np.zeros((n + 1, n + 1))
    for known in worth:
        for i, j in itertools.permutations(set(range(n)) - known, 2):
            share = 1 / (2 * (n - 1) * math.comb(n - 2, len(known)))
            apart = worth[known | {i}] + worth[known | {j}] - worth[known]
            values[i, j] += share * (worth[known | {i, j}] - apart)
    return values + np.diag(shapley_values(tree, row) - values.sum(axis=1))
