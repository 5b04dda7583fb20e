/* The terms of a leaf refit and of average precision, as integers that sum in any order. */
#ifndef BONSAI_STATISTICS_H
#define BONSAI_STATISTICS_H

#include "arithmetic.h"

/* The power of two that gives the largest of a leaf's deviations 61 bits. */
FORMULA int deviation_shift(double largest) {
    int shift = 60 + 1023 - biased_exponent(largest);
    return shift < 1000 ? shift : 1000;
}

FORMULA int64_t clipped_deviation(double value, double centre, double delta, double unit) {
    return (int64_t)(clamp(value - centre, -delta, delta) * unit);
}

#define PRECISION_UNIT 0x1p62

/* The precision of a threshold that so much positive and negative weight passes. */
FORMULA int64_t rounded_precision(int64_t positive, int64_t negative) {
    return positive ? (int64_t)((double)positive / (double)(positive + negative) * PRECISION_UNIT) : 0;
}

FORMULA double roc_area(__int128 twice_area, int64_t positive, int64_t negative) {
    double pairs = (double)(2 * (__int128)positive * negative);
    return pairs != 0.0 ? (double)twice_area / pairs : NAN;
}

FORMULA double mean_precision(__int128 precisions, int64_t positive) {
    return positive ? (double)precisions / PRECISION_UNIT / (double)positive : 0.0;
}

#endif
