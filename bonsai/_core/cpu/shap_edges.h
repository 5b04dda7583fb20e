/* The arithmetic of one edge of a tree for a block of rows; shap.pyx explains the terms.
 *
 * A mask is all ones for a row that passes, and 0 for one that does not. Each row's bits are the
 * same whatever the vector width. */
#ifndef BONSAI_SHAP_EDGES_H
#define BONSAI_SHAP_EDGES_H

#include "shap_terms.h"
#include "splits.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define EDGE_KERNEL static __attribute__((target_clones("avx2", "default")))
#else
#define EDGE_KERNEL static
#endif

FORMULA double where(int64_t mask, double a, double b) {
    return from_bits((bits_of(a) & mask) | (bits_of(b) & ~mask));
}

EDGE_KERNEL void pass_threshold(const double *restrict values, double threshold, int missing_left,
                                int right, const int64_t *restrict earlier,
                                int64_t *restrict passes, int64_t n) {
    int64_t flip = -(int64_t)right, missing = -(int64_t)missing_left;
    for (int64_t i = 0; i < n; i++) {
        int64_t left = -(int64_t)value_goes_left(values[i], threshold, 0);
        left |= -(int64_t)(values[i] != values[i]) & missing;
        passes[i] = earlier[i] & (left ^ flip);
    }
}

FORMULA double outcome(Outcomes outcomes, int64_t passes, int64_t earlier) {
    return where(passes, outcomes.passes, where(earlier, outcomes.fails, outcomes.failed));
}

EDGE_KERNEL void multiply_down(Outcomes factors, const int64_t *restrict passes,
                               const int64_t *restrict earlier, const double *restrict above,
                               double *restrict own, double *restrict sums, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        own[i] = above[i] * outcome(factors, passes[i], earlier[i]);
        sums[i] = 0.0;
    }
}

EDGE_KERNEL void credit_up(Outcomes shares, const int64_t *restrict passes,
                           const int64_t *restrict earlier, const double *restrict sums,
                           double *restrict above, double *restrict credits, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        credits[i] += sums[i] * outcome(shares, passes[i], earlier[i]);
        above[i] += sums[i];
    }
}

/* Both at once, for a leaf: `factors` include its value, and `shares` include the factors. */
EDGE_KERNEL void credit_leaf(Outcomes factors, Outcomes shares, const int64_t *restrict passes,
                             const int64_t *restrict earlier, const double *restrict product,
                             double *restrict above, double *restrict credits, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        credits[i] += product[i] * outcome(shares, passes[i], earlier[i]);
        above[i] += product[i] * outcome(factors, passes[i], earlier[i]);
    }
}

EDGE_KERNEL void add_scaled(double factor, const double *restrict values, double *restrict sums,
                            int64_t n) {
    for (int64_t i = 0; i < n; i++) sums[i] += factor * values[i];
}

EDGE_KERNEL void add_either(const int64_t *restrict passes, const double *restrict passed,
                            const double *restrict failed, double *restrict sums, int64_t n) {
    for (int64_t i = 0; i < n; i++) sums[i] += where(passes[i], passed[i], failed[i]);
}

#endif
