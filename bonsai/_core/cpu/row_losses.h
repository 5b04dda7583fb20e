/* The losses of a block of rows, in a loop for each loss, which the compiler vectorises. Each
 * result has the bits of `loss_of_row`, which a GPU calls. */
#ifndef BONSAI_ROW_LOSSES_H
#define BONSAI_ROW_LOSSES_H

#include "losses.h"

#define LOSS_BLOCK 256

FORMULA void add_losses_as(Loss loss, double parameter, const double *y, const double *scores,
                           double *restrict totals, int64_t n) {
    for (int64_t i = 0; i < n; i++) totals[i] += row_loss(loss, parameter, y[i], scores[i]);
}

/* The steps of `row_loss` as loops of their own. In one loop, a row's chain of dependent operations
 * is too long for the processor to overlap it with the next rows'. */
static void add_logistic_losses(const double *y, const double *scores, double *restrict totals,
                                int64_t n) {
    double steps[LOSS_BLOCK], exponents[LOSS_BLOCK];
    for (int64_t i = 0; i < n; i++) steps[i] = portable_exp(-fabs(scores[i]));
    for (int64_t i = 0; i < n; i++) steps[i] = split_for_log1p(steps[i], &exponents[i]);
    for (int64_t i = 0; i < n; i++) steps[i] = log_of_parts(exponents[i], steps[i]);
    for (int64_t i = 0; i < n; i++) totals[i] += wrong_margin(y[i], scores[i]) + steps[i];
}

/* Add one output's losses to `totals`. */
static void add_losses(Loss loss, double parameter, const double *y, const double *scores,
                       double *totals, int64_t n) {
    if (loss == LOGISTIC) {
        add_logistic_losses(y, scores, totals, n);
        return;
    }
#define ADD_LOSSES(code, name, unit) \
    if (loss == code) add_losses_as(code, parameter, y, scores, totals, n);
    EACH_LOSS(ADD_LOSSES)
#undef ADD_LOSSES
}

/* Write each row's largest score, and the sum of exp(score - largest) in class order. */
FORMULA void softmax_totals(const double *scores, int64_t stride, int n_classes,
                            double *restrict largest, double *restrict totals, int64_t n) {
    for (int64_t i = 0; i < n; i++) largest[i] = scores[i], totals[i] = 0.0;
    for (int k = 1; k < n_classes; k++) {
        const double *own = scores + k * stride;
        for (int64_t i = 0; i < n; i++) largest[i] = own[i] > largest[i] ? own[i] : largest[i];
    }
    for (int k = 0; k < n_classes; k++) {
        const double *own = scores + k * stride;
        for (int64_t i = 0; i < n; i++) totals[i] += portable_exp(own[i] - largest[i]);
    }
}

/* Write the losses of up to LOSS_BLOCK rows. The arguments are as in `loss_of_row`. */
static void block_losses(Loss loss, const double *parameters, const double *y, int64_t y_stride,
                         const double *scores, int64_t stride, int n_outputs,
                         double *restrict losses, int64_t n) {
    if (loss == SOFTMAX) {
        double largest[LOSS_BLOCK];
        softmax_totals(scores, stride, n_outputs, largest, losses, n);
        for (int64_t i = 0; i < n; i++) losses[i] = portable_log(losses[i]);
        for (int64_t i = 0; i < n; i++) losses[i] += largest[i] - scores[(int)y[i] * stride + i];
        return;
    }
    for (int64_t i = 0; i < n; i++) losses[i] = 0.0;
    for (int k = 0; k < n_outputs; k++) {
        add_losses(loss, parameters[k], y + k * y_stride, scores + k * stride, losses, n);
    }
    if (n_outputs > 1) {
        for (int64_t i = 0; i < n; i++) losses[i] /= n_outputs;
    }
}

#endif
