/* Robust statistics of each leaf's residuals, with the bits that leaf_refit.pyx gives them. */
#include "selection.cuh"
#include "statistics.h"

namespace bonsai {
namespace {

/* Arrays by leaf, in one message. */
struct Leaves {
    Selected *pivots;
    uint64_t *following; /* the complement of the lowest key above the pivot, or 0 */
    uint64_t *largest;   /* the bits of the largest clipped deviation */
    WideSum *deviations;
    double quantile, delta;

    static constexpr size_t BYTES = sizeof(Selected) + 2 * sizeof(uint64_t) + sizeof(WideSum);

    void place(char *start, int n) {
        pivots = (Selected *)start, following = (uint64_t *)(pivots + n);
        largest = following + n, deviations = (WideSum *)(largest + n);
    }

    /* The quantile then lies between two values. */
    __host__ __device__ bool is_between(int leaf) const {
        return (double)pivots[leaf].reached == quantile * (double)pivots[leaf].total;
    }

    __host__ __device__ double centre(int leaf) const {
        double pivot = value_of(pivots[leaf].key), next = value_of(~following[leaf]);
        return (following[leaf] && next < INFINITY ? 0.5 * pivot + 0.5 * next : pivot) + 0.0;
    }
};

__global__ void list_residuals(Bins bins, const Step *tree, const uint8_t *selection,
                               const double *targets, const double *scores, KeyedRows rows) {
    int64_t row = thread_index();
    if (row >= rows.n_rows) return;
    rows.keys[row] = key_of(targets[row] - scores[row]);
    rows.segments[row] = !selection || selection[row] ? leaf_of(bins, tree, row) : -1;
}

__global__ void find_following(KeyedRows rows, Leaves leaves) {
    for (int64_t row = thread_index(); row < rows.n_rows; row += stride()) {
        int leaf = rows.segments[row];
        if (leaf < 0 || !leaves.is_between(leaf)) continue;
        uint64_t key = rows.keys[row];
        if (key > leaves.pivots[leaf].key) raise_atomically(&leaves.following[leaf], ~key);
    }
}

__global__ void find_largest(KeyedRows rows, Leaves leaves) {
    for (int64_t row = thread_index(); row < rows.n_rows; row += stride()) {
        int leaf = rows.segments[row];
        if (leaf < 0) continue;
        double size = fabs(value_of(rows.keys[row]) - leaves.centre(leaf));
        raise_atomically(&leaves.largest[leaf], bits_of(size < leaves.delta ? size : leaves.delta));
    }
}

__global__ void sum_deviations(KeyedRows rows, Leaves leaves) {
    __shared__ Tally tally;
    int64_t *digits = (int64_t *)leaves.deviations;
    tally.open();
    for (int64_t row = thread_index(); row < rows.n_rows; row += stride()) {
        int leaf = rows.segments[row];
        if (leaf < 0) continue;
        double unit = power_of_two(deviation_shift(from_bits(leaves.largest[leaf])));
        WideSum term = WideSum::of_product(
            rows.weight(row),
            clipped_deviation(value_of(rows.keys[row]), leaves.centre(leaf), leaves.delta, unit));
#pragma unroll
        for (int i = 0; i < WideSum::N_DIGITS; i++) {
            if (term.digits[i]) tally.add(digits, leaf * WideSum::N_DIGITS + i, term.digits[i]);
        }
    }
    tally.close(digits);
}

}  // namespace

void refit_leaves(Fit *fit, int output, bool takes_all, double quantile, double delta, int n_leaves,
                  double *values) {
    OnDevice current(fit->queue.device);
    Queue &queue = fit->queue;
    int64_t n = fit->bins.n_rows, blocks = striding_blocks(n);
    KeyedRows rows = {fit->idle_keys(), fit->idle_leaves(), fit->integers, n, n_leaves};
    Leaves leaves = {nullptr, nullptr, nullptr, nullptr, quantile, delta};
    char *message = queue.zeros<char>(n_leaves * Leaves::BYTES);
    leaves.place(message, n_leaves);
    queue.launch(list_residuals, divide_up(n, THREADS), THREADS, 0, fit->bins, queue.send(fit->tree),
                 takes_all ? nullptr : fit->selected(), fit->targets + output % fit->n_targets * n,
                 fit->scores + output * n, rows);
    fit->knows_leaves = takes_all || !fit->selected();
    select_ranks(queue, rows, 0, quantile, leaves.pivots);
    queue.launch(find_following, blocks, THREADS, 0, rows, leaves);
    if (delta > 0) {
        queue.launch(find_largest, blocks, THREADS, 0, rows, leaves);
        queue.launch(sum_deviations, blocks, THREADS, 0, rows, leaves);
    }
    leaves.place((char *)queue.fetch(message, n_leaves * Leaves::BYTES), n_leaves);
    for (int leaf = 0; leaf < n_leaves; leaf++) {
        int64_t weight = leaves.pivots[leaf].total;
        values[leaf] = weight ? leaves.centre(leaf) : 0.0;
        if (!weight || !(delta > 0) || !std::isfinite(values[leaf])) continue;
        values[leaf] += ldexp((double)leaves.deviations[leaf].total() / (double)weight,
                              -deviation_shift(from_bits(leaves.largest[leaf])));
    }
}

}  // namespace bonsai
