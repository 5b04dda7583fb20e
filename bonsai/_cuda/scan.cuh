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
    int64_t row_hess;
    int *arrivals;
    int32_t row_limit;  /* rows with a larger derivative bypass shared memory */
    Split *candidates; /* (jobs, 2, n_panels) */
};

/* What each warp's stretch adds up to. */
struct Stretches {
    int64_t g[FILL_WARPS][PANEL], h[FILL_WARPS][PANEL];
    int32_t n[FILL_WARPS][PANEL];
};

__device__ inline int2 stretch_of(int height) {
    int size = (height + FILL_WARPS - 1) / FILL_WARPS, begin = min(warp_index() * size, height);
    return {begin, min(begin + size, height)};
}

/* Make one node's histogram, and write its best split. The sibling's is the parent's less the
 * filled node's, whose sums by bin are in `source`. */
template <bool HESSIANS, bool BOUNDED, class Source>
__device__ void scan_node(const Batch &batch, const Task &task, bool is_sibling,
                                       int panel, Source source, const Stretches &stretches,
                                       Split *result) {
    const Search &node = is_sibling ? task.derived : task.filled;
    int lane = lane_index(), feature = panel * PANEL + lane, last = batch.bins.count[feature] - 1;
    auto stored = batch.slots.column<HESSIANS>(node.slot, batch.bins, panel, lane);
    bool scans = node.scan && batch.features[feature] && (!node.allowed || node.allowed[feature]);
    int n_candidates = scans ? last : 0;
    auto [begin, end] = stretch_of(batch.bins.height(panel));

    Sums running = {0, 0, 0}, missing = source.get(last);
#pragma unroll 1
    for (int w = 0; w < warp_index(); w++) {
        running.g += stretches.g[w][lane], running.n += stretches.n[w][lane];
        if (HESSIANS) running.h += stretches.h[w][lane];
    }
    if (is_sibling) {
        Sums total = add_sums(task.derived.total, task.filled.total);
        missing = subtract_sums(subtract_sums(total, stored.get(last - 1)), missing);
        __syncthreads(); /* the sibling now replaces the parent */
    }

    double top = node.best.score;
    Sums top_left = {0, 0, 0}, next_parent = {0, 0, 0};
    int top_choice = -1;
    if (is_sibling && begin < end) next_parent = stored.get(begin);
#pragma unroll 1
    for (int bin = begin; bin < end; bin++) {
        running = add_sums(running, source.get(bin));
        Sums left = is_sibling ? subtract_sums(next_parent, running) : running;
        if (is_sibling && bin + 1 < end) next_parent = stored.get(bin + 1);
        if (node.keep) stored.set(bin, left);
        if (bin >= n_candidates) continue;
        left = add_sums(left, missing);
        /* A thread meets its candidates in the order that breaks ties. */
#pragma unroll 1
        for (int missing_left = 1; missing_left >= ((int32_t)missing.n == 0); missing_left--) {
            asm volatile("" ::: "memory"); /* rereading shared memory is cheaper than spilling */
            Rules rules = batch.rules;
            rules.bounded = BOUNDED;
            double score = candidate_score(with_hessian<HESSIANS>(left, batch.row_hess), &node,
                                           BOUNDED ? batch.monotone[feature] : 0, &rules);
            if (score > top) top = score, top_left = left, top_choice = 2 * bin + missing_left;
            left = subtract_sums(left, missing);
        }
    }
    Split best = {top, with_hessian<HESSIANS>(top_left, batch.row_hess), (int32_t)missing.n,
                  top_choice < 0 ? -1 : feature, top_choice >> 1, top_choice & 1};
    if (node.scan) write_best(best, result);
}

template <bool HESSIANS, class Source>
__device__ void finish_panel(const Batch &batch, const Task &task, int panel, Source source,
                             Stretches &stretches, Split *candidates) {
    int lane = lane_index(), warp = warp_index();
    auto [begin, end] = stretch_of(batch.bins.height(panel));
    Sums own = {0, 0, 0};
#pragma unroll 4
    for (int bin = begin; bin < end; bin++) own = add_sums(own, source.get(bin));
    stretches.g[warp][lane] = own.g, stretches.h[warp][lane] = own.h;
    stretches.n[warp][lane] = own.n;
    if (threadIdx.x < 2) candidates[threadIdx.x * batch.n_panels] = no_split(-INFINITY);
    __syncthreads();
#pragma unroll 1
    for (int is_sibling = 0; is_sibling < 2; is_sibling++) {
        const Search &node = is_sibling ? task.derived : task.filled;
        if (node.node < 0 || !(node.scan || node.keep)) continue;
        Split *result = candidates + is_sibling * batch.n_panels;
        if (batch.rules.bounded) {
            scan_node<HESSIANS, true>(batch, task, is_sibling, panel, source, stretches, result);
        } else {
            scan_node<HESSIANS, false>(batch, task, is_sibling, panel, source, stretches, result);
        }
    }
}

}  // namespace bonsai

#endif
