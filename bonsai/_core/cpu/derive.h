/* The derivatives of a block of rows, in a loop for each loss, which the compiler vectorises. */
#ifndef BONSAI_DERIVE_H
#define BONSAI_DERIVE_H

#include "losses.h"

#define EXP_BLOCK 256
#define EXPONENT_LANES 4 /* neighbouring rows share an exponent, so each has its own counter */

/* Write the exponentials of up to EXP_BLOCK values, or else of minus their magnitudes.
 *
 * The steps of `portable_exp` are loops of their own. In one loop, the chain of dependent
 * operations is too long for the processor to overlap it with the next rows'. */
FORMULA void exp_block(const double *values, double *results, int64_t n, int of_magnitudes) {
    double reduced[EXP_BLOCK], powers[EXP_BLOCK];
    volatile double hidden = -EXP_LIMIT; /* or gcc computes the clamped case apart, and blends */
    double lowest = hidden;
    for (int64_t i = 0; i < n; i++) {
        double x = of_magnitudes ? -fabs(values[i]) : values[i];
        reduced[i] = split_for_exp(x < lowest ? lowest : x, &powers[i]);
    }
    for (int64_t i = 0; i < n; i++) results[i] = exp_of_parts(powers[i], reduced[i]);
}

/* For values that are at most 0. */
FORMULA void exp_in_place(double *values, int64_t n) { exp_block(values, values, n, 0); }

FORMULA void derive_as(Loss loss, double parameter, const double *restrict y,
                       const double *restrict scores, double *restrict g, double *restrict h,
                       int64_t n) {
    double powers[EXP_BLOCK];
    if (loss == LOGISTIC) exp_block(scores, powers, n, 1);
    for (int64_t i = 0; i < n; i++) {
        Derivatives d = loss == LOGISTIC ? logistic_derivatives(y[i], scores[i], powers[i])
                                         : row_derivatives(loss, parameter, y[i], scores[i]);
        g[i] = d.g;
        if (!has_unit_hessian(loss)) h[i] = d.h;
    }
}

/* Write one output's derivatives. Unit hessians are not written. */
static void derive(Loss loss, double parameter, const double *y, const double *scores, double *g,
                   double *h, int64_t n) {
    for (int64_t i = 0; i < n; i += EXP_BLOCK) {
        int64_t size = n - i < EXP_BLOCK ? n - i : EXP_BLOCK;
#define DERIVE(code, name, unit) \
    if (loss == code) derive_as(code, parameter, y + i, scores + i, g + i, h + i, size);
        EACH_LOSS(DERIVE)
#undef DERIVE
    }
}

/* Count values by exponent, reading only the two bytes of each that hold it. */
static void count_values(const double *values, int64_t n, int64_t *lanes) {
    const char *tops = (const char *)values + (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 6 : 0);
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + EXPONENT_LANES <= n; i += EXPONENT_LANES) {
        for (int lane = 0; lane < EXPONENT_LANES; lane++) {
            uint16_t top;
            memcpy(&top, tops + (i + lane) * sizeof *values, sizeof top);
            uint64_t sixteens = top & 0x7ff0;
            ((int64_t *)((char *)lanes + sixteens * (EXPONENT_LANES * sizeof *lanes / 16)))[lane]++;
        }
    }
    for (; i < n; i++) lanes[biased_exponent(values[i]) * EXPONENT_LANES]++;
}

#endif
