/* Cox's partial likelihood, with Breslow's treatment of ties.
 *
 * Rows are listed from the latest time to the earliest. A row's hazard is exp(score). The weighted
 * hazards from the top of the list to the end of a row's ties add up to its risk set's, R. An event
 * of weight w adds w / R to the baseline hazard, and these from the bottom of the list to the start
 * of a row's ties add up to its cumulative baseline A. The row then expects hazard * A events, and
 * the gradient is that less the events it had.
 *
 * Both running sums are taken within spans, and then over the spans' totals. So they round alike
 * whichever threads take the spans. */
#ifndef BONSAI_COX_H
#define BONSAI_COX_H

#include "losses.h"

#define COX_SPAN 256
#define COX_LARGEST_SCORE 300.0 /* so that no weighted hazard, and no ratio of two, overflows */

typedef struct {
    int64_t n_rows;
    const int32_t *rows;              /* the row at each place of the list */
    const int32_t *first, *last;      /* the places that have the same time */
    const double *weights;            /* by place, like the rest */
    const uint8_t *events;
    double *hazards, *risks, *bases;  /* the last two are running sums within spans */
    double *risk_starts, *base_starts; /* for each span, the sum of the spans before it */
} RiskSets;

FORMULA int64_t cox_spans(int64_t n_rows) { return (n_rows + COX_SPAN - 1) / COX_SPAN; }

FORMULA int64_t span_end(const RiskSets *sets, int64_t span) {
    return (span + 1) * COX_SPAN < sets->n_rows ? (span + 1) * COX_SPAN : sets->n_rows;
}

FORMULA double cox_score(const RiskSets *sets, const double *scores, int64_t place) {
    return clamp(scores[sets->rows[place]], -COX_LARGEST_SCORE, COX_LARGEST_SCORE);
}

FORMULA double risk_at(const RiskSets *sets, int64_t place) {
    int64_t last = sets->last[place];
    return sets->risk_starts[last / COX_SPAN] + sets->risks[last];
}

/* The steps, in order. */

FORMULA void set_hazard(const RiskSets *sets, const double *scores, int64_t place) {
    sets->hazards[place] = portable_exp(cox_score(sets, scores, place));
    sets->risks[place] = sets->weights[place] * sets->hazards[place];
}

FORMULA void sum_risks(const RiskSets *sets, int64_t span) {
    double total = 0.0;
    for (int64_t place = span * COX_SPAN; place < span_end(sets, span); place++) {
        sets->risks[place] = total += sets->risks[place];
    }
    sets->risk_starts[span] = total;
}

/* Turn the spans' totals into the sums of those before each, going up or down from `total`. */
FORMULA double start_spans(double *starts, int64_t n, int is_downwards, double total) {
    for (int64_t i = 0; i < n; i++) {
        double *start = starts + (is_downwards ? n - 1 - i : i), own = *start;
        *start = total;
        total += own;
    }
    return total;
}

FORMULA void set_base(const RiskSets *sets, int64_t place) {
    sets->bases[place] = sets->events[place] ? sets->weights[place] / risk_at(sets, place) : 0.0;
}

FORMULA void sum_bases(const RiskSets *sets, int64_t span) {
    double total = 0.0;
    for (int64_t place = span_end(sets, span) - 1; place >= span * COX_SPAN; place--) {
        sets->bases[place] = total += sets->bases[place];
    }
    sets->base_starts[span] = total;
}

/* The hessian is that of a Poisson loss in `row_derivatives`, which keeps a step within 4. */
FORMULA void set_cox_derivatives(const RiskSets *sets, int64_t place, double *g, double *h) {
    int64_t first = sets->first[place], row = sets->rows[place];
    double base = sets->base_starts[first / COX_SPAN] + sets->bases[first];
    double expected = sets->hazards[place] * base, had = sets->events[place];
    g[row] = expected - had, h[row] = 0.75 * expected + 0.25 * had;
}

/* An event's loss, once the risks are summed. */
FORMULA void set_cox_loss(const RiskSets *sets, const double *scores, int64_t place, double *losses) {
    double loss = 0.0;
    if (sets->events[place]) loss = portable_log(risk_at(sets, place)) - cox_score(sets, scores, place);
    losses[sets->rows[place]] = loss;
}

#endif
