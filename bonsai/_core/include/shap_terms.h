/* What one edge of a tree contributes to SHAP values at one point; shap.pyx explains the terms. */
#ifndef BONSAI_SHAP_TERMS_H
#define BONSAI_SHAP_TERMS_H

#include "arithmetic.h"

/* For rows that pass the edge, for those that fail here, and for those that failed an earlier
 * split on its feature. */
typedef struct {
    double passes, fails, failed;
} Outcomes;

/* The share of its parent's cover that a node holds. */
FORMULA double cover_share(double own, double parent) { return parent > 0.0 ? own / parent : 0.0; }

/* The edge's f over that of the feature's last edge above, whose z is `earlier`. */
FORMULA Outcomes edge_factors(double earlier, double share, double t) {
    double scale = 1 / (earlier * (1 - t) + t), absent = earlier * share * (1 - t);
    Outcomes factors = {(absent + t) * scale, absent * scale, share};
    return factors;
}

/* The edge's (o - z) / f less that of the feature's last edge above, times the point's weight. */
FORMULA Outcomes edge_shares(double earlier, double share, double t, double weight) {
    double z = earlier * share, before = (1 - earlier) / (earlier * (1 - t) + t);
    Outcomes shares = {weight * ((1 - z) / (z * (1 - t) + t) - before),
                       weight * (-1 / (1 - t) - before), 0.0};
    return shares;
}

/* Into a leaf, the factors take in its value and the shares take in the factors. */
FORMULA void fold_leaf(double value, Outcomes *factors, Outcomes *shares) {
    factors->passes *= value, factors->fails *= value, factors->failed *= value;
    shares->passes *= factors->passes, shares->fails *= factors->fails;
}

#endif
