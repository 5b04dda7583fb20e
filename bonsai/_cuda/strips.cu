/* Searching a few nodes in one launch, where the time is that of the round trip.
 *
 * A block takes a strip of four features, and a thread two of its cells. If the nodes have
 * few rows, the block also sums a piece of one. If that is the whole node it scans the sums where
 * they are, and otherwise the last block to add its piece to the accumulator does. The rows of
 * larger nodes are summed by histograms.cu beforehand.
 *
 * The launch's parameters describe the nodes, and the last block of each replies to the host. */
#include "scan.cuh"

namespace bonsai {
namespace {

constexpr int CELLS = 256 * STRIP, ROWS_IN_FLIGHT = 4;
constexpr int EACH = CELLS / BUILD_THREADS; /* neighbouring bins that a thread scans */
constexpr int NO_CHOICE = INT32_MAX;

/* Beyond so many rows times strips for each processor, whole panels are quicker to sum. */
constexpr int64_t MOST_WORK = 5000;
constexpr int64_t PIECE_ROWS = BUILD_THREADS * ROWS_IN_FLIGHT;

/* Some features: as bits if a table has at most 64, or else as flags on the device. */
union Flags {
    uint64_t bits;
    const uint8_t *bytes;

    __device__ bool has(const Bins &bins, int feature) const {
        return feature < bins.n_features && (bins.n_features <= 64 ? bits >> feature & 1 : bytes[feature]);
    }
};

/* A `Search` in fewer bytes. One that does not exist is neither scanned nor kept. */
struct Sought {
    int64_t g, h;
    Flags allowed;
    int32_t n;
    uint16_t slot;
    bool scan, keep;
};

struct Strips {
    Runs<SEARCHED_RUNS> runs;
    Sought nodes[SEARCHED_RUNS][2]; /* the built one, then the subtracted */
    const double2 *bounds;          /* likewise, if the rules have any */
    bool sums_rows;
    int n_strips;
    Flags features;
    const int8_t *monotone;
    Rules rules;
    Bins bins;
    RowGradients row_gradients;
    Entries entries[2];
    Histograms slots, accumulators;
    int64_t row_hess;
    unsigned *arrivals; /* for each pair: by strip, then by node */
    Split *candidates;  /* (pairs, 2, strips) */
    Reply reply;
};
static_assert(sizeof(Strips) <= 4096, "the most that every driver passes to a kernel");

/* A cell for each bin and feature. A sum is its signed low word plus 2^32 times its high one. */
template <bool HESSIANS> struct Table {
    int32_t n[CELLS], low[1 + HESSIANS][CELLS], high[1 + HESSIANS][CELLS];

    __device__ void clear() {
        for (int i = threadIdx.x; i < sizeof(*this) / 16; i += blockDim.x) ((uint4 *)this)[i] = {};
    }

    __device__ void add(int cell, Sums sums) {
        int64_t values[2] = {sums.g, sums.h};
        int32_t before[2];
        atomicAdd(&n[cell], (int32_t)sums.n);
#pragma unroll
        for (int k = 0; k <= HESSIANS; k++) before[k] = atomicAdd(&low[k][cell], (int32_t)values[k]);
#pragma unroll
        for (int k = 0; k <= HESSIANS; k++) {
            int64_t sum = before[k] + values[k];
            if (sum != (int32_t)sum) atomicAdd(&high[k][cell], int32_t((sum - (int32_t)sum) >> 32));
        }
    }

    __device__ int64_t sum(int k, int cell) const { return low[k][cell] + high[k][cell] * (INT64_C(1) << 32); }
    __device__ Sums get(int cell) const { return {sum(0, cell), HESSIANS ? sum(1, cell) : 0, n[cell]}; }
};

/* Neighbouring threads start at different features, so that fewer of them meet in a cell. */
template <bool HESSIANS>
__device__ void add_row(Table<HESSIANS> &table, uint32_t bins, unsigned wanted, Sums sums) {
#pragma unroll
    for (int k = 0; k < STRIP; k++) {
        unsigned place = (threadIdx.x + k) % STRIP;
        if (wanted >> place & 1) table.add((bins >> 8 * place & 255) * STRIP + place, sums);
    }
}

template <bool HESSIANS>
__device__ void add_piece(const Strips &strips, Piece piece, int strip, unsigned wanted,
                          Table<HESSIANS> &table) {
    Entries entries = strips.entries[strips.runs.runs[piece.owner].side];
    const uint32_t *bins = (const uint32_t *)strips.bins.rows + strip;
    int64_t stride = strips.bins.n_panels * (PANEL / STRIP);
    bool has_oversized = false;
    for (uint32_t start = piece.begin + threadIdx.x; start < piece.end; start += blockDim.x * ROWS_IN_FLIGHT) {
        uint32_t own[ROWS_IN_FLIGHT];
        int32_t g[ROWS_IN_FLIGHT], h[ROWS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
            uint32_t at = min(start + i * blockDim.x, piece.end - 1);
            g[i] = __ldg(entries.g + at), h[i] = HESSIANS ? __ldg(entries.h + at) : 0;
            own[i] = __ldg(bins + __ldg(entries.row + at) * stride);
        }
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
            if (start + i * blockDim.x >= piece.end) break;
            has_oversized |= g[i] == OVERSIZED;
            if (g[i] != OVERSIZED) add_row(table, own[i], wanted, {g[i], h[i], 1});
        }
    }
    for (uint32_t at = piece.begin + threadIdx.x; has_oversized && at < piece.end; at += blockDim.x) {
        if (entries.g[at] != OVERSIZED) continue;
        uint32_t row = entries.row[at];
        add_row(table, bins[row * stride], wanted, strips.row_gradients.rounded(row));
    }
}

/* Return whether this is the last of n to arrive, after the writes of all. It leaves the count 0. */
__device__ bool is_last_of(unsigned *arrivals, unsigned n) {
    __threadfence();
    bool is_last = atomicInc(arrivals, n - 1) == n - 1;
    __threadfence();
    return is_last;
}

template <bool HESSIANS, class Shuffle> __device__ Sums shuffled(Sums own, Shuffle shuffle) {
    return {shuffle(own.g), HESSIANS ? shuffle(own.h) : 0, shuffle((int32_t)own.n)};
}

/* Return the sum of the earlier threads that have this one's feature. It has one barrier. */
template <bool HESSIANS> __device__ Sums sum_of_earlier(Sums own) {
    __shared__ Sums by_warp[BUILD_WARPS][STRIP];
    int place = threadIdx.x % STRIP;
    Sums running = own, earlier = {0, 0, 0};
#pragma unroll
    for (int step = STRIP; step < 32; step *= 2) {
        auto from_below = [=](auto value) { return __shfl_up_sync(ALL_LANES, value, step); };
        Sums other = shuffled<HESSIANS>(running, from_below);
        if (lane_index() >= step) running = add_sums(running, other);
    }
    if (lane_index() >= 32 - STRIP) by_warp[warp_index()][place] = running;
    __syncthreads();
#pragma unroll 1
    for (int warp = lane_index() / STRIP; warp < warp_index(); warp += 32 / STRIP) {
        earlier = add_sums(earlier, by_warp[warp][place]);
    }
#pragma unroll
    for (int step = STRIP; step < 32; step *= 2) {
        auto from_across = [=](auto value) { return __shfl_xor_sync(ALL_LANES, value, step); };
        earlier = add_sums(earlier, shuffled<HESSIANS>(earlier, from_across));
    }
    return add_sums(earlier, subtract_sums(running, own));
}

__device__ double highest_of(double own, int n_lanes) {
    for (int step = n_lanes / 2; step; step /= 2) own = fmax(own, __shfl_xor_sync(ALL_LANES, own, step));
    return own;
}

/* One lane of the warp has a strip's best split. The warp of a node's last strip replies. */
__device__ void hand_in(const Strips &strips, int owner, int side, int strip, bool has_split,
                        const Split &split) {
    __shared__ Split chosen[2];
    Split *candidates = strips.candidates + (2 * owner + side) * strips.n_strips;
    unsigned *arrivals = strips.arrivals + owner * (strips.n_strips + 2) + strips.n_strips + side;
    if (has_split) candidates[strip] = split;
    if (!__any_sync(ALL_LANES, has_split && is_last_of(arrivals, strips.n_strips))) return;
    __syncwarp();
    Split best = no_split(-INFINITY);
    for (int i = lane_index(); i < strips.n_strips; i += 32) {
        union {
            Split split;
            int64_t words[sizeof(Split) / 8];
        } other;
        const int64_t *words = (const int64_t *)(candidates + i);
#pragma unroll
        for (int k = 0; k < sizeof(Split) / 8; k++) other.words[k] = __ldcg(words + k);
        keep_better(&best, &other.split);
    }
    /* Strips are in the order of their features, which breaks ties. */
    bool is_top = best.score == highest_of(best.score, 32);
    unsigned feature = is_top ? best.feature : -1, lowest = feature;
    for (int step = 16; step; step /= 2) lowest = min(lowest, __shfl_xor_sync(ALL_LANES, lowest, step));
    if (lane_index() == __ffs(__ballot_sync(ALL_LANES, feature == lowest)) - 1) chosen[side] = best;
    __syncwarp();
    strips.reply.after<Split>(2 * owner + side).put_from_warp(&chosen[side]);
}

/* A thread's best candidate for a node. `choice` orders those of a strip as ties are broken. */
struct Leader {
    double score = -INFINITY;
    int choice = NO_CHOICE;
    Sums left = {0, 0, 0};
};

template <bool HESSIANS, bool BOUNDED>
__device__ Leader find_leader(const Strips &strips, int owner, int side, int feature, int first_bin, int last,
                              const Sums (&below)[EACH], Sums missing) {
    const Sought &node = strips.nodes[owner][side];
    Search search = {{node.g, node.h, node.n}};
    Rules rules = strips.rules;
    rules.bounded = BOUNDED;
    if (BOUNDED) {
        double2 bounds = strips.bounds[2 * owner + side];
        search.lower = bounds.x, search.upper = bounds.y;
    }
    Leader leader;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (first_bin + i >= last) break;
        Sums left = add_sums(below[i], missing);
#pragma unroll 1
        for (int missing_right = 0; missing_right <= ((int32_t)missing.n != 0); missing_right++) {
            left = with_hessian<HESSIANS>(left, strips.row_hess);
            double score = candidate_score(left, &search, BOUNDED ? strips.monotone[feature] : 0, &rules);
            if (score > leader.score) {
                leader = {score, (feature % STRIP * 256 + first_bin + i) * 2 + missing_right, left};
            }
            left = below[i];
        }
    }
    return leader;
}

template <bool HESSIANS, bool BOUNDED>
__global__ void __launch_bounds__(BUILD_THREADS, 2) search_strips(const __grid_constant__ Strips strips) {
    __shared__ __align__(16) Table<HESSIANS> table;
    __shared__ Sums missing[STRIP], parent_present[STRIP];
    __shared__ double tops[2][BUILD_WARPS];
    __shared__ int choices[2];
    const Bins &bins = strips.bins;
    int strip = blockIdx.x % strips.n_strips, place = threadIdx.x % STRIP, feature = strip * STRIP + place;
    int panel = feature / PANEL, lane = feature % PANEL, first_bin = threadIdx.x / STRIP * EACH;
    int last = bins.count[feature] - 1;
    int64_t first_rank = bins.ranks ? bins.first_rank[feature] : -1;
    bool is_offered = strips.features.has(bins, feature);
    Piece piece = strips.runs.piece(blockIdx.x / strips.n_strips);
    int owner = piece.owner;
    const Sought *nodes = strips.nodes[owner];
    auto accumulator = strips.accumulators.column<HESSIANS>(owner, bins, panel, lane);

    Sums own[2][EACH] = {}; /* by bin, and later cumulative; the sibling's start as the parent's */
    bool is_accumulated = !strips.sums_rows || strips.runs.pieces_of(owner) > 1;
    if (strips.sums_rows) {
        table.clear();
        unsigned wanted = __ballot_sync(ALL_LANES, is_offered);
        __syncthreads();
        add_piece(strips, piece, strip, wanted, table);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < EACH; i++) own[0][i] = table.get((first_bin + i) * STRIP + place);
    }
    if (strips.sums_rows && is_accumulated) {
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (own[0][i].n == 0) continue;
            add_atomically(accumulator.g(first_bin + i), own[0][i].g);
            atomicAdd(accumulator.n(first_bin + i), (int32_t)own[0][i].n);
            if (HESSIANS) add_atomically(accumulator.h(first_bin + i), own[0][i].h);
        }
        __syncthreads();
        unsigned *arrivals = strips.arrivals + owner * (strips.n_strips + 2) + strip;
        if (!__syncthreads_or(threadIdx.x == 0 && is_last_of(arrivals, strips.runs.pieces_of(owner)))) return;
    }

    int ranks[EACH];
    auto parent = strips.slots.column<HESSIANS>(nodes[1].slot, bins, panel, lane);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if ((ranks[i] = first_bin + i) > last) continue;
        if (is_accumulated) own[0][i] = accumulator.get(first_bin + i);
        if (is_offered && (nodes[1].scan || nodes[1].keep)) own[1][i] = parent.get(first_bin + i);
        if (first_rank >= 0) ranks[i] = bins.ranks[first_rank + first_bin + i];
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (is_accumulated && own[0][i].n) accumulator.set(first_bin + i, {0, 0, 0});
    }

    /* A category's sums move to its rank. Every warp has all of the strip's features. */
    if (__any_sync(ALL_LANES, is_offered && first_rank >= 0)) {
        __syncthreads();
        table.clear();
        __syncthreads();
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (own[0][i].n) table.add(ranks[i] * STRIP + place, own[0][i]);
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < EACH; i++) own[0][i] = table.get((first_bin + i) * STRIP + place);
    }

#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (first_bin + i == last) missing[place] = own[0][i];
        if (first_bin + i == last - 1) parent_present[place] = own[1][i];
        if (i) own[0][i] = add_sums(own[0][i], own[0][i - 1]);
    }
    if (threadIdx.x < 2) choices[threadIdx.x] = NO_CHOICE;
    Sums earlier = sum_of_earlier<HESSIANS>(own[0][EACH - 1]);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        own[0][i] = add_sums(own[0][i], earlier);
        own[1][i] = subtract_sums(own[1][i], own[0][i]);
    }
    auto missing_of = [&](int side) {
        Sums total = {nodes[0].g + nodes[1].g, nodes[0].h + nodes[1].h, nodes[0].n + nodes[1].n};
        Sums of_parent = subtract_sums(total, parent_present[place]);
        return side ? subtract_sums(of_parent, missing[place]) : missing[place];
    };

    Leader leaders[2];
#pragma unroll
    for (int side = 0; side < 2; side++) {
        auto stored = strips.slots.column<HESSIANS>(nodes[side].slot, bins, panel, lane);
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            int bin = first_bin + i;
            if (nodes[side].keep && is_offered && bin <= last) stored.set(bin, own[side][i]);
        }
        if (nodes[side].scan && is_offered && nodes[side].allowed.has(bins, feature)) {
            leaders[side] = find_leader<HESSIANS, BOUNDED>(strips, owner, side, feature, first_bin, last,
                                                           own[side], missing_of(side));
        }
    }
    if (!strips.reply.words) return;

#pragma unroll
    for (int side = 0; side < 2; side++) {
        double top = highest_of(leaders[side].score, 32);
        if (lane_index() == 0) tops[side][warp_index()] = top;
    }
    __syncthreads();
#pragma unroll
    for (int side = 0; side < 2; side++) {
        double top = highest_of(tops[side][lane_index() % BUILD_WARPS], BUILD_WARPS);
        if (top > -INFINITY && leaders[side].score == top) atomicMin(&choices[side], leaders[side].choice);
    }
    __syncthreads();
#pragma unroll
    for (int side = 0; side < 2; side++) {
        auto [score, choice, left] = leaders[side];
        bool wins = choice == choices[side] && (choice != NO_CHOICE || threadIdx.x == 32 * side);
        if (!__any_sync(ALL_LANES, wins)) continue;
        hand_in(strips, owner, side, strip, wins,
                {score, left, (int32_t)missing_of(side).n, choice == NO_CHOICE ? -1 : feature,
                 choice / 2 % 256, !(choice % 2)});
    }
}

Flags send_flags(Fit *fit, const uint8_t *flags) {
    Flags sent = {0};
    if (fit->bins.n_features > 64) {
        sent.bytes = fit->queue.send(flags, fit->bins.n_features);
    } else {
        for (int i = 0; i < fit->bins.n_features; i++) sent.bits |= (uint64_t)(flags[i] != 0) << i;
    }
    return sent;
}

}  // namespace

void launch_strips(Fit *fit, const Siblings *pairs, int n, const Rules *rules, Reply reply) {
    int64_t work = 0;
    for (int i = 0; i < n; i++) work += pairs[i].built.total.n * fit->n_strips();
    bool sums_rows = work <= MOST_WORK * fit->n_processors && !fit->problem.wide_sums;
    if (!sums_rows) launch_sums(fit, pairs, n);

    Strips strips = {{}, {}, nullptr, sums_rows, fit->n_strips(), send_flags(fit, fit->features.data()),
                     fit->monotone, *rules, fit->bins, fit->row_gradients,
                     {fit->entries[0], fit->entries[1]}, fit->slots, fit->accumulators, fit->row_hess,
                     (unsigned *)fit->arrivals, fit->candidates, reply};
    int64_t size = std::max(PIECE_ROWS, work / (2 * fit->n_processors));
    double2 bounds[SEARCHED_RUNS][2] = {};
    for (int i = 0; i < n; i++) {
        strips.runs.add(fit->runs[pairs[i].built.node], sums_rows ? size : UINT32_MAX);
        for (int side = 0; side < 2; side++) {
            const Search &node = side ? pairs[i].subtracted : pairs[i].built;
            if (node.node < 0) continue;
            Flags allowed = node.scan && node.allowed ? send_flags(fit, node.allowed) : strips.features;
            strips.nodes[i][side] = {node.total.g, node.total.h, allowed, (int32_t)node.total.n,
                                     (uint16_t)node.slot, node.scan != 0, node.keep != 0};
            bounds[i][side] = {node.lower, node.upper};
        }
    }
    if (rules->bounded) strips.bounds = fit->queue.send(bounds[0], 2 * n);
    void (*kernels[2][2])(Strips) = {{search_strips<false, false>, search_strips<false, true>},
                                     {search_strips<true, false>, search_strips<true, true>}};
    fit->queue.launch(kernels[!fit->row_hess][rules->bounded != 0], strips.runs.n_pieces() * strips.n_strips,
                      BUILD_THREADS, 0, strips);
}

}  // namespace bonsai
