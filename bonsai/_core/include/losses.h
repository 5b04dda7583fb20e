/* Each loss of one row, and its derivatives by the raw score, before any weight. */
#ifndef BONSAI_LOSSES_H
#define BONSAI_LOSSES_H

#include "arithmetic.h"

/* Each loss's code, its name in Python, and whether its hessian is always 1. A loss has at most one
 * parameter: the quantile, Huber's delta, the Tweedie power, the weight of a label's ones or the
 * scale of log times. */
#define EACH_LOSS(ROW)           \
    ROW(SQUARED, "squared", 1)   \
    ROW(PINBALL, "pinball", 1)   \
    ROW(HUBER, "huber", 1)       \
    ROW(LOGISTIC, "logistic", 0) \
    ROW(TILTED, "tilted", 0)     \
    ROW(TWEEDIE, "tweedie", 0)   \
    ROW(SOFTMAX, "softmax", 0)   \
    ROW(AFT, "aft", 0)

#define LOSS_CODE(code, name, unit) code,
#define LOSS_NAME(code, name, unit) name,
#define LOSS_IS_UNIT(code, name, unit) || (unit && loss == code)

typedef enum { EACH_LOSS(LOSS_CODE) N_LOSSES } Loss;

typedef struct {
    double g, h;
} Derivatives;

FORMULA const char *loss_name(int code) {
    const char *names[] = {EACH_LOSS(LOSS_NAME)};
    return names[code];
}

FORMULA int has_unit_hessian(Loss loss) { return 0 EACH_LOSS(LOSS_IS_UNIT); }

FORMULA double sigmoid(double score) {
    double e = portable_exp(-fabs(score));
    return (score >= 0.0 ? 1.0 : e) / (1.0 + e);
}

/* `e` is exp(-|score|). It works from the likelier class's side, so that neither tail cancels. */
FORMULA Derivatives logistic_derivatives(double y, double score, double e) {
    double likely = 1.0 / (1.0 + e), unlikely = e * likely, h = likely * unlikely;
    double size = (score >= 0.0) == (y > 0.5) ? unlikely : likely;
    Derivatives d = {y > 0.5 ? -size : size, h > 1e-16 ? h : 1e-16};
    return d;
}

/* Accelerated failure time: the log of a time is minus the score, plus logistic noise times `scale`.
 * `y` is the time of an event, or minus that of a censoring. Return that noise. */
FORMULA double aft_residual(double scale, double y, double score) {
    return (portable_log(fabs(y)) + score) / scale;
}

/* Those of the loss times the square of the scale, so that the hessian has no unit. The second
 * derivative vanishes in both tails, and its floor keeps a step from going far past the residual. */
FORMULA Derivatives aft_derivatives(double scale, double y, double score) {
    double z = aft_residual(scale, y, score), e = portable_exp(-fabs(z));
    double likely = 1.0 / (1.0 + e), unlikely = e * likely, p = z >= 0.0 ? likely : unlikely;
    double g = y > 0.0 ? 2.0 * p - 1.0 : p, h = (y > 0.0 ? 2.0 : 1.0) * likely * unlikely;
    double least = fabs(g) / (2.0 + fabs(z));
    Derivatives d = {g * scale, h > least ? h : least};
    return d;
}

/* Minus the log likelihood of the noise, less its minimum. */
FORMULA double aft_loss(double scale, double y, double score) {
    double z = aft_residual(scale, y, score), exponent;
    double s = split_for_log1p(portable_exp(-fabs(z)), &exponent), tail = log_of_parts(exponent, s);
    return y > 0.0 ? fabs(z) + 2.0 * (tail - (LN2_HIGH + LN2_LOW)) : (z > 0.0 ? z : 0.0) + tail;
}

/* For every loss but SOFTMAX, which couples a row's scores. */
FORMULA Derivatives row_derivatives(Loss loss, double parameter, double y, double score) {
    Derivatives d = {score - y, 1.0};
    if (loss == PINBALL) {
        d.g = score > y ? 1.0 - parameter : (score < y ? -parameter : 0.0);
    } else if (loss == HUBER) {
        d.g = clamp(d.g, -parameter, parameter);
    } else if (loss == LOGISTIC) {
        d = logistic_derivatives(y, score, portable_exp(-fabs(score)));
    } else if (loss == TILTED) {
        double weight = y > 0.5 ? parameter : 1.0;
        d = logistic_derivatives(y, score, portable_exp(-fabs(score)));
        d.g *= weight;
        d.h *= weight;
    } else if (loss == TWEEDIE) {
        /* The second derivative gives b the share power - 1. Keeping that share away from 0 and 1
         * keeps a leaf's step within 4, where Newton's has no bound. */
        double share = clamp(parameter - 1.0, 0.25, 0.75);
        double a = portable_exp((2.0 - parameter) * score);
        double b = y * portable_exp((1.0 - parameter) * score);
        d.g = a - b;
        d.h = (1.0 - share) * a + share * b;
    } else if (loss == AFT) {
        d = aft_derivatives(parameter, y, score);
    }
    return d;
}

/* `share` is exp(score - the row's largest score), `total` the shares summed in class order. */
FORMULA Derivatives softmax_derivatives(double share, double total, int is_label) {
    double p = share / total, h = p * (1.0 - p);
    Derivatives d = {is_label ? p - 1.0 : p, h > 1e-6 ? h : 1e-6};
    return d;
}

/* Half the unit deviance. */
FORMULA double tweedie_loss(double power, double y, double score) {
    double log_y = y > 0.0 ? portable_log(y) : 0.0;
    if (power == 1.0) return y * (log_y - score) - y + portable_exp(score);
    if (power == 2.0) return score - log_y + y * portable_exp(-score) - 1.0;
    double saturated = y > 0.0 ? portable_exp((2.0 - power) * log_y) : 0.0;
    return saturated / ((1.0 - power) * (2.0 - power)) -
           y * portable_exp((1.0 - power) * score) / (1.0 - power) +
           portable_exp((2.0 - power) * score) / (2.0 - power);
}

/* How far a score lies on the other class's side of zero. */
FORMULA double wrong_margin(double y, double score) {
    double against = y > 0.5 ? -score : score;
    return against > 0.0 ? against : 0.0;
}

FORMULA double row_loss(Loss loss, double parameter, double y, double score) {
    double error = y - score, size = fabs(error);
    if (loss == PINBALL) return size * (error > 0.0 ? parameter : 1.0 - parameter);
    if (loss == HUBER && size > parameter) return parameter * (size - 0.5 * parameter);
    if (loss == TWEEDIE) return tweedie_loss(parameter, y, score);
    if (loss == AFT) return aft_loss(parameter, y, score);
    if (loss == LOGISTIC || loss == TILTED) {
        double exponent, s = split_for_log1p(portable_exp(-fabs(score)), &exponent);
        double plain = wrong_margin(y, score) + log_of_parts(exponent, s);
        return loss == TILTED && y > 0.5 ? parameter * plain : plain;
    }
    return 0.5 * error * error;
}

FORMULA double largest_of(const double *scores, int64_t stride, int n) {
    double largest = scores[0];
    for (int k = 1; k < n; k++) {
        if (scores[k * stride] > largest) largest = scores[k * stride];
    }
    return largest;
}

/* A row's loss, averaged over outputs. `y_stride` is 0 where they share one target. */
FORMULA double loss_of_row(Loss loss, const double *parameters, const double *y, int64_t y_stride,
                           const double *scores, int64_t stride, int n_outputs) {
    double total = 0.0;
    if (loss == SOFTMAX) {
        double largest = largest_of(scores, stride, n_outputs);
        for (int k = 0; k < n_outputs; k++) total += portable_exp(scores[k * stride] - largest);
        return portable_log(total) + (largest - scores[(int)*y * stride]);
    }
    for (int k = 0; k < n_outputs; k++) {
        total += row_loss(loss, parameters[k], y[k * y_stride], scores[k * stride]);
    }
    return total / n_outputs;
}

#endif
