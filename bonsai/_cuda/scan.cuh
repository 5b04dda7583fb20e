/* Turning a panel's sums into the histograms of two siblings, and finding their best splits.
 *
 * Histograms are cumulative, as on the host: cell b sums bins 0 to b, and candidate b sends those left. */
#ifndef BONSAI_SCAN_CUH
#define BONSAI_SCAN_CUH

#include <functional>

#include "block.cuh"

namespace bonsai {

constexpr int BUILD_THREADS = 512, BUILD_WARPS = BUILD_THREADS / 32;

/* Siblings whose `allowed` pointers are the device's, and where the built node's rows are. */
struct PlacedSiblings {
    Siblings pair;
    int side, n_pieces; /* only build_panels reads n_pieces */
};

__device__ inline void copy_to_shared(const PlacedSiblings &from, PlacedSiblings &to) {
    if (threadIdx.x >= sizeof(to) / 8) return;
    ((uint64_t *)&to)[threadIdx.x] = ((const uint64_t *)&from)[threadIdx.x];
}

struct Batch {
    const PlacedSiblings *pairs; /* pair i sums into accumulator i */
    const Piece *pieces;
    const int32_t *panels;
    int n_panels;
    const uint8_t *features;
    const int8_t *monotone;
    Rules rules;
    Bins bins;
    RowGradients row_gradients;
    Entries entries[2];
    Histograms slots, accumulators;
    int64_t row_hess;
    int *arrivals;
    int32_t row_limit;  /* rows with a larger derivative bypass shared memory */
    Split *candidates; /* (pairs, 2, blocks that scan a pair); null to leave the sums in the accumulators */
};

/* What each warp's stretch adds up to. */
struct Stretches {
    int64_t g[BUILD_WARPS][PANEL], h[BUILD_WARPS][PANEL];
    int32_t n[BUILD_WARPS][PANEL];
};

/* A block scans a panel, and a warp a stretch of its bins. */
__device__ inline int2 stretch_of(int height) {
    int size = (height + BUILD_WARPS - 1) / BUILD_WARPS, begin = min(warp_index() * size, height);
    return {begin, min(begin + size, height)};
}

/* Which panel a block scans, and where its two nodes' best splits go. */
struct Part {
    int panel;
    Split *candidates;
    int gap;
};

__device__ inline Part part_of(const Batch &batch, int owner, int position) {
    return {batch.panels[position], batch.candidates + 2 * owner * batch.n_panels + position, batch.n_panels};
}

/* Make one node's histogram, and write its best split. The sibling's is the parent's less the
 * built node's, whose sums by bin are in `source`. */
template <bool HESSIANS, bool BOUNDED, class Source>
__device__ void scan_node(const Batch &batch, const Siblings &pair, bool is_sibling, Part part,
                          Source source, const Stretches &stretches) {
    const Search &node = is_sibling ? pair.subtracted : pair.built;
    int panel = part.panel, lane = lane_index(), feature = panel * PANEL + lane;
    int last = batch.bins.count[feature] - 1;
    auto stored = batch.slots.column<HESSIANS>(node.slot, batch.bins, panel, lane);
    bool scans = node.scan && batch.features[feature] && (!node.allowed || node.allowed[feature]);
    int n_candidates = scans ? last : 0;
    auto [begin, end] = stretch_of(batch.bins.height(panel));

    Sums missing = source.get(last), running = {0, 0, 0};
#pragma unroll 1
    for (int w = 0; w < warp_index(); w++) {
        running.g += stretches.g[w][lane], running.n += stretches.n[w][lane];
        if (HESSIANS) running.h += stretches.h[w][lane];
    }
    if (is_sibling) {
        Sums total = add_sums(pair.subtracted.total, pair.built.total);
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
    if (node.scan) write_best(best, part.candidates + is_sibling * part.gap);
}

template <bool HESSIANS, class Source>
__device__ void finish_part(const Batch &batch, const Siblings &pair, Part part, Source source,
                            Stretches &stretches) {
    int lane = lane_index(), warp = warp_index();
    auto [begin, end] = stretch_of(batch.bins.height(part.panel));
    Sums own = {0, 0, 0};
#pragma unroll 4
    for (int bin = begin; bin < end; bin++) own = add_sums(own, source.get(bin));
    stretches.g[warp][lane] = own.g, stretches.h[warp][lane] = own.h, stretches.n[warp][lane] = own.n;
    if (threadIdx.x < 2) part.candidates[threadIdx.x * part.gap] = no_split(-INFINITY);
    __syncthreads();
#pragma unroll 1
    for (int is_sibling = 0; is_sibling < 2; is_sibling++) {
        const Search &node = is_sibling ? pair.subtracted : pair.built;
        if (node.node < 0 || !(node.scan || node.keep)) continue;
        if (batch.rules.bounded) {
            scan_node<HESSIANS, true>(batch, pair, is_sibling, part, source, stretches);
        } else {
            scan_node<HESSIANS, false>(batch, pair, is_sibling, part, source, stretches);
        }
    }
}

/* Do the same from the sums in an accumulator, and leave that zero. */
template <bool HESSIANS>
__device__ void finish_accumulator(const Batch &batch, const Siblings &pair, int owner,
                                   Part part, Stretches &stretches) {
    auto column = batch.accumulators.column<HESSIANS>(owner, batch.bins, part.panel, lane_index());
    finish_part<HESSIANS>(batch, pair, part, column, stretches);
    __syncthreads();
    auto [begin, end] = stretch_of(batch.bins.height(part.panel));
    for (int bin = begin; bin < end; bin++) column.set(bin, {0, 0, 0});
}

/* Queue the building of n pairs' histograms, at most one for each accumulator. With `rules` they
 * are scanned too, and the result is how many candidates each node has. Without, their sums by
 * stored bin stay in the accumulators. */
int launch_build(Fit *fit, const Siblings *pairs, int n, const Rules *rules);

/* What launch_build does if the bins have two bytes. */
int launch_two_bytes(Fit *fit, const Siblings *pairs, int n, const Rules *rules);

/* Queue only the summing by stored bin, of every panel, for at most SEARCHED_RUNS pairs. */
void launch_sums(Fit *fit, const Siblings *pairs, int n);

/* Queue the search of so many pairs by strips. It replies with each node's best split. */
void launch_strips(Fit *fit, const Siblings *pairs, int n, const Rules *rules, Reply reply);

/* Search sparse bins as `launch_build` does dense ones. They are always scanned. */
int launch_sparse(Fit *fit, const Siblings *pairs, int n, const Rules *rules);

/* Describe a batch to the device. Its `pieces` are left out. */
Batch send_batch(Fit *fit, std::vector<PlacedSiblings> pairs, const Rules *rules);

/* Have `launch(first, count, reply)` search so many pairs at a time as there are accumulators, and
 * give each node its best split. */
void search_in_batches(Fit *fit, Siblings *pairs, int n, std::function<void(int, int, Reply)> launch);

/* Queue a reply with the best of `each` candidates, for both nodes of n pairs. */
void reply_with_best(Fit *fit, int n, int each, Reply reply);

}  // namespace bonsai

#endif
