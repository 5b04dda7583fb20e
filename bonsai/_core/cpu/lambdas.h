/* The derivatives of one query on a processor, with a vector loop for each row of the top. */
#ifndef BONSAI_LAMBDAS_H
#define BONSAI_LAMBDAS_H

#include "ranking.h"

#define LAMBDA_BLOCK 256

/* Some rows of a query, side by side. */
typedef struct {
    double odds[LAMBDA_BLOCK], gains[LAMBDA_BLOCK], discounts[LAMBDA_BLOCK], shares[LAMBDA_BLOCK];
    int64_t g[LAMBDA_BLOCK], h[LAMBDA_BLOCK];
    int32_t places[LAMBDA_BLOCK];
} Block;

/* List the best places of a query, at most `most` <= TOP_RANKS, with their scores. */
static int find_top(const Lists *lists, int64_t query, const double *scores, int most, int32_t *places,
                    double *best) {
    int n = 0;
    for (int64_t place = lists->starts[query]; place < lists->starts[query + 1]; place++) {
        double score = scores[lists->rows[place]];
        if (n == most && !(score > best[n - 1])) continue;
        int hole = n == most ? n - 1 : n++;
        for (; hole && score > best[hole - 1]; hole--) {
            best[hole] = best[hole - 1], places[hole] = places[hole - 1];
        }
        best[hole] = score, places[hole] = (int32_t)place;
    }
    return n;
}

static void load_block(const Lists *lists, const double *scores, double best, Block *restrict block,
                       int from, int to) {
    for (int j = from; j < to; j++) {
        int32_t place = block->places[j];
        block->odds[j] = scores[lists->rows[place]], block->gains[j] = lists->gains[place];
        block->shares[j] = lists->shares ? lists->shares[place] : 1.0;
        block->discounts[j] = lists->discounts[j < TOP_RANKS ? j : TAIL_RANK];
        block->g[j] = block->h[j] = 0;
    }
    for (int j = from; j < to; j++) block->odds[j] = odds_of(block->odds[j], best);
}

/* Pair each row of the top with those from `from` to `to` that are below it. */
static void add_pairs(Block *restrict block, int n_top, int from, int to, double unit) {
    for (int i = 0; i < n_top; i++) {
        double odds = block->odds[i], gain = block->gains[i], discount = block->discounts[i];
        double weight = block->shares[i] * unit;
        int64_t g = 0, h = 0;
        for (int64_t j = from > i ? from : i + 1; j < to; j++) {
            Lambda terms = pair_lambda(gain - block->gains[j], discount - block->discounts[j], odds,
                                       block->odds[j], weight, block->shares[j]);
            block->g[j] += terms.g, block->h[j] += terms.h;
            g += terms.g, h += terms.h;
        }
        block->g[i] -= g, block->h[i] += h;
    }
}

static void store_block(const Lists *lists, const Block *block, int from, int to, double unit, double *g,
                        double *h) {
    for (int j = from; j < to; j++) {
        int32_t row = lists->rows[block->places[j]];
        g[row] = unweighted(block->g[j], unit, block->shares[j]);
        h[row] = unweighted(block->h[j], unit, block->shares[j]);
    }
}

/* The top stays at the front of the block, and the other rows pass through the rest of it. */
static void derive_query(const Lists *lists, int64_t query, const double *scores, double *g, double *h) {
    Block block;
    double best[TOP_RANKS];
    int64_t place = lists->starts[query], end = lists->starts[query + 1];
    int n_top = find_top(lists, query, scores, TOP_RANKS, block.places, best), from = 0;
    if (!n_top) return;
    double unit = lambda_unit(end - place), lowest = best[n_top - 1];
    int32_t last = block.places[n_top - 1];
    do {
        int to = n_top;
        for (; place < end && to < LAMBDA_BLOCK; place++) {
            double score = scores[lists->rows[place]];
            block.places[to] = (int32_t)place;
            to += (score < lowest) | ((score == lowest) & (place > last));
        }
        load_block(lists, scores, best[0], &block, from, to);
        add_pairs(&block, n_top, from, to, unit);
        store_block(lists, &block, n_top, to, unit, g, h);
        from = n_top;
    } while (place < end);
    store_block(lists, &block, 0, n_top, unit, g, h);
}

#endif
