/* How a split is scored, ranked and followed, and the records that growers and engines exchange.
 * Everything here is in a tree's fixed-point units. */
#ifndef BONSAI_SPLITS_H
#define BONSAI_SPLITS_H

#include "arithmetic.h"

typedef struct {
    int64_t g, h, n; /* gradient, hessian, rows */
} Sums;

typedef struct {
    double l1, l2;
    int64_t min_hess, min_rows;
    int32_t bounded; /* some feature is monotone, so leaf values have bounds */
} Rules;

typedef struct {
    double score; /* of the two children together; of an oblivious level, its gain */
    Sums left;
    int64_t n_missing;
    int32_t feature; /* -1 until a candidate beats `score` */
    int32_t bin, missing_left;
} Split;

/* One node whose histogram an engine is to make. */
typedef struct {
    Sums total;
    double lower, upper;    /* bounds on the children's values */
    Split best;             /* in: the score to beat; out: the winner */
    const uint8_t *allowed; /* a flag a feature, or NULL for all of the tree's */
    uint64_t key;           /* for an engine that draws a node's features; see `is_left_out` */
    double share_left_out;  /* likewise; else 0 */
    int32_t node;           /* -1 if there is none */
    int32_t slot;           /* where the histogram lives, or -1 */
    int32_t scan;           /* whether to look for a split */
    int32_t keep;           /* whether the histogram will be read again */
} Search;

/* The two children of a node. Only `built` is summed from its rows. The slot of `subtracted` holds
 * the parent's histogram, and taking the built one from that leaves its own. */
typedef struct {
    Search built, subtracted;
} Siblings;

/* Where the rows of a node go. */
typedef struct {
    int32_t node;
    int32_t left; /* the right child is left + 1; -1 in a leaf */
    int32_t feature, bin;
    int32_t also_left; /* the missing bin if it goes left, else -1 */
    int32_t leaf;      /* the index of a leaf, else -1 */
    int64_t n_left;    /* on all members of a cluster together */
} Route;

FORMULA Sums add_sums(Sums a, Sums b) {
    Sums sum = {a.g + b.g, a.h + b.h, a.n + b.n};
    return sum;
}

FORMULA Sums subtract_sums(Sums a, Sums b) {
    Sums difference = {a.g - b.g, a.h - b.h, a.n - b.n};
    return difference;
}

FORMULA int holds_floors(Sums child, const Rules *rules) {
    return (child.n >= rules->min_rows) & (child.h >= rules->min_hess);
}

FORMULA double soft_threshold(double g, double l1) { return g - clamp(g, -l1, l1); }

/* The value of a leaf, before the learning rate. */
FORMULA double newton_step(Sums sums, const Rules *rules) {
    double curvature = to_double(sums.h) + rules->l2;
    return curvature > 0.0 ? -soft_threshold(to_double(sums.g), rules->l1) / curvature : 0.0;
}

FORMULA double node_score(Sums sums, const Rules *rules) {
    return -newton_step(sums, rules) * soft_threshold(to_double(sums.g), rules->l1);
}

/* Twice the fall in the loss when a leaf is held at `value`. */
FORMULA double score_at(Sums sums, double value, const Rules *rules) {
    double linear = to_double(sums.g) * value + rules->l1 * fabs(value);
    return -(2.0 * linear + (to_double(sums.h) + rules->l2) * value * value);
}

typedef struct {
    double above, below;
} Ratio;

/* The two children's scores over one denominator: a screen can compare it without dividing. */
FORMULA Ratio children_ratio(double g, double h, double total_g, double total_h, double l1,
                             double l2) {
    double left = g, right = total_g - g;
    if (l1 != 0.0) left = soft_threshold(left, l1), right = soft_threshold(right, l1);
    double a = h + l2, b = (total_h - h) + l2;
    Ratio ratio = {left * left * b + right * right * a, a * b};
    return ratio;
}

/* The score of a candidate, which bounds can make negative, or -INFINITY if it is not allowed.
 * `monotone` is its feature's -1, 0 or 1. */
FORMULA double candidate_score(Sums left, const Search *node, int monotone, const Rules *rules) {
    Sums right = subtract_sums(node->total, left);
    if (!holds_floors(left, rules) || !holds_floors(right, rules)) return -INFINITY;
    if (!rules->bounded) {
        Ratio ratio = children_ratio(to_double(left.g), to_double(left.h), to_double(node->total.g),
                                     to_double(node->total.h), rules->l1, rules->l2);
        return ratio.above / ratio.below;
    }
    double a = clamp(newton_step(left, rules), node->lower, node->upper);
    double b = clamp(newton_step(right, rules), node->lower, node->upper);
    /* Equal children gain nothing, but rounding can say otherwise when their scores cancel. */
    if (a == b || monotone * (b - a) < 0.0) return -INFINITY;
    return score_at(left, a, rules) + score_at(right, b, rules);
}

/* A gain this small is the rounding error of two ways to write the parent's score. */
FORMULA double gain_noise(double parent_score) { return fabs(parent_score) * 0x1p-48; }

/* What a node adds to a candidate of an oblivious level, given that it holds the floors. */
FORMULA double level_gain(double children_score, double parent_score) {
    double gain = children_score - parent_score;
    return fabs(gain) > gain_noise(parent_score) ? gain : 0.0;
}

/* Ties go to the lowest feature, then the lowest bin, then missing-left. */
FORMULA int beats(double score, int feature, int bin, int missing_left, const Split *best) {
    if (score != best->score) return score > best->score;
    if (feature != best->feature) return feature < best->feature;
    return bin != best->bin ? bin < best->bin : missing_left > best->missing_left;
}

FORMULA void keep_better(Split *best, const Split *other) {
    if (other->feature < 0) return;
    if (beats(other->score, other->feature, other->bin, other->missing_left, best)) *best = *other;
}

/* Where features are many, each is drawn on its own, and only if it matters. */
FORMULA int is_left_out(uint64_t key, int64_t feature, double share) {
    return random_uniform(key, feature) < share;
}

FORMULA int bin_goes_left(int bin, int split_bin, int also_left) {
    return (bin <= split_bin) | (bin == also_left);
}

FORMULA int value_goes_left(double value, double threshold, int missing_left) {
    return (value <= threshold) | ((value != value) & missing_left);
}

/* `set` has a bit for each category code that goes left. */
FORMULA int category_goes_left(double code, const uint32_t *set, int n_words, int missing_left) {
    if (code != code) return missing_left;
    if (code < 0.0 || code >= 32.0 * n_words) return 0;
    return (set[(int64_t)code / 32] >> ((int64_t)code % 32)) & 1;
}

#endif
