/* Turning a panel's sums into the histograms of a task, and finding their best splits.
 *
 * A lane is a feature and a warp is a stretch of its bins. Histograms are cumulative, as on the
 * host: cell b sums bins 0 to b, and candidate b sends those left. */
#ifndef BONSAI_SCAN_CUH
#define BONSAI_SCAN_CUH

#include "block.cuh"

namespace bonsai {

constexpr int FILL_THREADS = 512, FILL_WARPS = FILL_THREADS / 32;

/* A task whose `allowed` pointers are the device's, and where its rows are. */
struct Job {
    Task task;
    int side, n_pieces;
};

struct Batch {
    const Job *jobs; /* job i sums into accumulator i */
    const Piece *pieces;
    const int32_t *panels;
    int n_panels;
    const uint8_t *features;
    const int8_t *monotone;
    Rules rules;
    Bins bins;
    Derived derived;
    Entries entries[2];
    Histograms slots, accumulators;
    int *arrivals;
    int32_t row_limit;  /* rows with a larger derivative bypass shared memory */
    Split *candidates; /* (jobs, 2, n_panels) */
};

/* What each warp's stretch adds up to. */
struct Stretches {
    int64_t g[FILL_WARPS][PANEL], h[FILL_WARPS][PANEL];
    int32_t n[FILL_WARPS][PANEL];
};

/* One thread's search of one node. */
struct Scanner {
    const Search *node;
    Sums missing;
    Split best;
    int n_candidates;

    __device__ Scanner(const Batch &batch, const Search *node, int feature, Sums missing)
        : node(node), missing(missing), best(no_split(node->best.score)) {
        bool scans = node->node >= 0 && node->scan && batch.features[feature] &&
                     (!node->allowed || node->allowed[feature]);
        n_candidates = scans ? batch.bins.count[feature] - 1 : 0;
    }

    __device__ void consider(int feature, int bin, Sums below, int monotone, const Rules &rules) {
        if (bin >= n_candidates) return;
#pragma unroll 1
        for (int missing_left = 1; missing_left >= (missing.n == 0); missing_left--) {
            Sums left = missing_left ? add_sums(below, missing) : below;
            double score = candidate_score(left, node, monotone, &rules);
            /* A thread meets its candidates in the order that breaks ties. */
            if (score > 0.0 && score > best.score) {
                best = {score, left, missing.n, feature, bin, missing_left};
            }
        }
    }
};

/* `source` has the filled node's sums by bin, and is left empty. */
template <class Source>
__device__ void finish_panel(const Batch &batch, const Task &task, int panel, const Source &source,
                             Stretches &stretches, Split *candidates) {
    int lane = lane_index(), warp = warp_index(), feature = panel * PANEL + lane;
    int height = batch.bins.height(panel), size = divide_up(height, FILL_WARPS);
    int begin = min(warp * size, height), end = min(begin + size, height);
    int last = batch.bins.count[feature] - 1;
    bool derives = task.derived.node >= 0;
    Column own = batch.slots.column(task.filled.slot, batch.bins, panel, lane);
    Column parent = batch.slots.column(derives ? task.derived.slot : 0, batch.bins, panel, lane);

    Sums missing = source.get(last), sibling_missing = {0, 0, 0}, running = {0, 0, 0};
    if (derives) {
        Sums total = add_sums(task.derived.total, task.filled.total);
        sibling_missing = subtract_sums(subtract_sums(total, parent.get(last - 1)), missing);
    }
#pragma unroll 4
    for (int bin = begin; bin < end; bin++) running = add_sums(running, source.get(bin));
    stretches.g[warp][lane] = running.g, stretches.h[warp][lane] = running.h;
    stretches.n[warp][lane] = running.n;
    __syncthreads();
    running = {0, 0, 0};
    for (int w = 0; w < warp; w++) {
        running = add_sums(running, {stretches.g[w][lane], stretches.h[w][lane], stretches.n[w][lane]});
    }

    int monotone = batch.monotone[feature];
    Scanner filled(batch, &task.filled, feature, missing);
    Scanner derived(batch, &task.derived, feature, sibling_missing);
    /* Each turn loads the next turn's cells, which hides their latency. */
    Sums next = {0, 0, 0}, next_parent = {0, 0, 0};
    if (begin < end) next = source.take(begin);
    if (begin < end && derives) next_parent = parent.get(begin);
    for (int bin = begin; bin < end; bin++) {
        running = add_sums(running, next);
        Sums sibling = subtract_sums(next_parent, running);
        if (bin + 1 < end) next = source.take(bin + 1);
        if (bin + 1 < end && derives) next_parent = parent.get(bin + 1);
        if (task.filled.keep) own.set(bin, running);
        if (derives && task.derived.keep) parent.set(bin, sibling);
        filled.consider(feature, bin, running, monotone, batch.rules);
        derived.consider(feature, bin, sibling, monotone, batch.rules);
    }
    write_best(filled.best, candidates);
    write_best(derived.best, candidates + batch.n_panels);
}

}  // namespace bonsai

#endif
