/* LambdaMART's derivatives, and the metrics of one query.
 *
 * Each pair of a query's rows with different gains has a logistic loss on the difference of their
 * scores. Its weight is what swapping the two would change in NDCG (Burges, 2010). Only pairs with a
 * row among the TOP_RANKS count, so the work is linear in the rows, and the others all have one
 * discount. Terms are rounded to integers, so that a row's sum has the same bits in any order. */
#ifndef BONSAI_RANKING_H
#define BONSAI_RANKING_H

#include "arithmetic.h"

#define TOP_RANKS 32
#define TAIL_RANK (2 * TOP_RANKS) /* whose discount the others have */

/* Added to the difference of a pair's discounts. Without it the few rows that happen to be on top
 * decide a tree, which overfits unless the queries are very many. */
#define LEAST_SWAP 0.3

/* A query has the places from its start to the next. Of equal scores, the earlier place is above. */
typedef struct {
    int64_t n_queries, n_rows;
    const int64_t *starts;
    const int32_t *rows;     /* the row at each place */
    const double *gains;     /* by place; at most 1, and their sums within a query are exact */
    const double *shares;    /* by place, a row's weight over its query's; or null for ones */
    const double *discounts; /* by rank from 0, up to TAIL_RANK and the longest query's last */
} Lists;

typedef struct {
    int64_t g, h;
} Lambda;

FORMULA double lambda_unit(int64_t n_rows) { return power_of_two(50 - bit_length(n_rows)); }

/* The odds of a row against its query's best. They stay far from where their ratios underflow. */
FORMULA double odds_of(double score, double best) {
    return portable_exp(score - best < -300.0 ? -300.0 : score - best);
}

/* What a pair adds to the derivatives of its lower row. The upper one gets the gradient negated.
 * The first two arguments are the upper row's less the lower one's. `upper_weight` includes the unit. */
FORMULA Lambda pair_lambda(double gain_gap, double discount_gap, double upper_odds, double lower_odds,
                           double upper_weight, double lower_weight) {
    double swap = gain_gap * ((discount_gap + LEAST_SWAP) * (upper_weight * lower_weight));
    double inverse = 1.0 / (upper_odds + lower_odds);
    double upper = upper_odds * inverse, lower = lower_odds * inverse;
    Lambda terms = {to_integer(swap * (gain_gap > 0.0 ? lower : upper)),
                    to_integer(fabs(swap) * (upper * lower))};
    return terms;
}

/* The engine multiplies by the row's own weight. */
FORMULA double unweighted(int64_t sum, double unit, double share) { return to_double(sum) / (unit * share); }

typedef struct {
    int is_precision;     /* average precision, where gains are 0 or 1; or else DCG */
    int64_t cutoff;
    const double *ideals; /* by query, what to divide by; 0 gives 0 */
} Judging;

/* Judge a query from its best n places, listed by falling score. The list must reach the end of the
 * ties at the cutoff. The result is the mean over all orders of tied rows (McSherry and Najork, 2008). */
FORMULA double judge_list(const Lists *lists, Judging judging, int64_t query, const double *scores,
                          const int32_t *places, int64_t n) {
    double total = 0.0, found = 0.0;
    for (int64_t first = 0, end = 0; first < n && first < judging.cutoff; first = end) {
        double gain = 0.0, score = scores[lists->rows[places[first]]];
        do gain += lists->gains[places[end++]];
        while (end < n && scores[lists->rows[places[end]]] == score);
        if (gain == 0.0) continue;
        double size = (double)(end - first), others = size > 1.0 ? (gain - 1.0) / (size - 1.0) : 0.0;
        for (int64_t rank = first; rank < end && rank < judging.cutoff; rank++) {
            double hits = found + 1.0 + (double)(rank - first) * others;
            total += gain / size * (judging.is_precision ? hits / (double)(rank + 1) : lists->discounts[rank]);
        }
        found += gain;
    }
    return judging.ideals[query] > 0.0 ? total / judging.ideals[query] : 0.0;
}

#endif
