/* The derivatives of a block of rows, in a loop for each loss, which the compiler vectorises. */
#ifndef BONSAI_DERIVE_H
#define BONSAI_DERIVE_H

#include "losses.h"

/* The narrow exponents also make the compiler interleave several vectors of rows, which hides the
 * latency of `portable_exp`. */
FORMULA void derive_as(Loss loss, double parameter, const double *restrict y,
                       const double *restrict scores, double *restrict g, double *restrict h,
                       uint16_t *restrict exponents, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        Derivatives d = row_derivatives(loss, parameter, y[i], scores[i]);
        g[i] = d.g, exponents[i] = (uint16_t)biased_exponent(d.g);
        if (!has_unit_hessian(loss)) h[i] = d.h, exponents[n + i] = (uint16_t)biased_exponent(d.h);
    }
}

/* Write one output's derivatives, and the exponents of the n gradients and then of the hessians.
 * Unit hessians are not written. */
static void derive(Loss loss, double parameter, const double *y, const double *scores, double *g,
                   double *h, uint16_t *exponents, int64_t n) {
#define DERIVE(code, name, unit) \
    if (loss == code) derive_as(code, parameter, y, scores, g, h, exponents, n);
    EACH_LOSS(DERIVE)
#undef DERIVE
}

#endif
