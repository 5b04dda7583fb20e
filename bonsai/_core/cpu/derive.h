/* The derivatives of a block of rows, in a loop for each loss, which the compiler vectorises. */
#ifndef BONSAI_DERIVE_H
#define BONSAI_DERIVE_H

#include "losses.h"

FORMULA void derive_as(Loss loss, double parameter, const double *y, const double *scores,
                       double *g, double *h, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        Derivatives d = row_derivatives(loss, parameter, y[i], scores[i]);
        g[i] = d.g;
        if (!has_unit_hessian(loss)) h[i] = d.h;
    }
}

/* Write one output's derivatives; unit hessians are not written. */
static void derive(Loss loss, double parameter, const double *y, const double *scores, double *g,
                   double *h, int64_t n) {
#define DERIVE(code, name, unit) \
    if (loss == code) derive_as(code, parameter, y, scores, g, h, n);
    EACH_LOSS(DERIVE)
#undef DERIVE
}

#endif
