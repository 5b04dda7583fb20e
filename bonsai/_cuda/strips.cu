/* Searching a few nodes in one launch, where the time is that of the round trip.
 *
 * A block takes a strip of four features, and a thread two of its cells. If the nodes have
 * few rows, the block also sums a piece of one. If that is the whole node it scans the sums where
 * they are, and otherwise the last block to add its piece to the accumulator does. The rows of
 * larger nodes are summed by histograms.cu beforehand.
 *
 * The launch's parameters describe the nodes, and the last block of each replies to the host. Every
 * warp runs the kernel once, so its time follows the number of instructions: loops stay rolled. */
#include "scan.cuh"

namespace bonsai {
namespace {

constexpr int CELLS = 256 * STRIP, ROWS_IN_FLIGHT = 4;
constexpr int EACH = CELLS / BUILD_THREADS; /* neighbouring bins that a thread scans */
constexpr int SIDE_WARPS = BUILD_WARPS / 2; /* that score one sibling */
static_assert(SIDE_WARPS * 32 == 256);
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

    __device__ Sums total() const { return {g, h, n}; }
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
    Split *winners;     /* (pairs, 2) */
    Reply reply;
};
static_assert(sizeof(Strips) <= 4096, "the most that every driver passes to a kernel");

/* A cell for each bin and feature. Its sum is in two parts: that of rows so small that a whole
 * piece of them fits 32 bits, and that of the others. */
template <bool HESSIANS> struct Table {
    int32_t n[CELLS], small[1 + HESSIANS][CELLS];
    int64_t large[1 + HESSIANS][CELLS];

    __device__ void clear() {
        for (int i = threadIdx.x; i < sizeof(*this) / 16; i += BUILD_THREADS) ((uint4 *)this)[i] = {};
    }

    __device__ void add_small(int cell, int32_t g, int32_t h) {
        atomicAdd(&n[cell], 1), atomicAdd(&small[0][cell], g);
        if (HESSIANS) atomicAdd(&small[HESSIANS][cell], h);
    }

    __device__ void add(int cell, Sums sums) {
        atomicAdd(&n[cell], (int32_t)sums.n), add_in_shared(&large[0][cell], sums.g);
        if (HESSIANS) add_in_shared(&large[HESSIANS][cell], sums.h);
    }

    __device__ int64_t sum(int k, int cell) const { return small[k][cell] + large[k][cell]; }
    __device__ Sums get(int cell) const { return {sum(0, cell), HESSIANS ? sum(1, cell) : 0, n[cell]}; }
};

/* One node's cumulative sums, a feature after another. The padding spreads those over the banks. */
template <bool HESSIANS> struct Cumulative {
    static constexpr int LENGTH = 256 + 8;
    int64_t sums[1 + HESSIANS][STRIP][LENGTH];
    int32_t n[STRIP][LENGTH];
    int n_candidates[STRIP];

    __device__ void set(int place, int bin, Sums own) {
        sums[0][place][bin] = own.g, n[place][bin] = own.n;
        if (HESSIANS) sums[HESSIANS][place][bin] = own.h;
    }
    __device__ Sums get(int place, int bin, int64_t row_hess) const {
        return with_hessian<HESSIANS>({sums[0][place][bin], sums[HESSIANS][place][bin], n[place][bin]}, row_hess);
    }
    __device__ Sums missing(int place, Sums total, int64_t row_hess) const {
        return subtract_sums(total, get(place, n_candidates[place] - 1, row_hess));
    }
};

__device__ int cell_of(uint32_t bins, int place) { return __byte_perm(bins, 0, 0x4440 | place) * STRIP + place; }

template <bool HESSIANS>
__device__ void add_piece(const Strips &strips, Piece piece, int strip, unsigned wanted,
                          Table<HESSIANS> &table) {
    Entries entries = strips.entries[strips.runs.runs[piece.owner].side];
    const uint32_t *bins = (const uint32_t *)strips.bins.rows + strip;
    int64_t stride = strips.bins.n_panels * (PANEL / STRIP);
    int32_t limit = INT32_MAX >> (32 - __clz(piece.end - piece.begin));
    bool has_large = false;
#pragma unroll 1
    for (uint32_t start = piece.begin + threadIdx.x; start < piece.end; start += BUILD_THREADS * ROWS_IN_FLIGHT) {
        uint32_t own[ROWS_IN_FLIGHT];
        int32_t g[ROWS_IN_FLIGHT], h[ROWS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
            uint32_t at = min(start + i * BUILD_THREADS, piece.end - 1);
            g[i] = __ldg(entries.g + at), h[i] = HESSIANS ? __ldg(entries.h + at) : 0;
            own[i] = __ldg(bins + __ldg(entries.row + at) * stride);
        }
        bool is_small[ROWS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
            bool is_large = max(abs(g[i]), h[i]) > limit;
            has_large |= is_large, is_small[i] = !is_large && start + i * BUILD_THREADS < piece.end;
        }
        /* Neighbouring threads start at different features, so that fewer of them meet in a cell. */
#pragma unroll 1
        for (int k = 0; k < STRIP; k++) {
            int place = (threadIdx.x + k) % STRIP;
            if (!(wanted >> place & 1)) continue;
#pragma unroll
            for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
                if (is_small[i]) table.add_small(cell_of(own[i], place), g[i], h[i]);
            }
        }
    }
#pragma unroll 1
    for (uint32_t at = piece.begin + threadIdx.x; has_large && at < piece.end; at += BUILD_THREADS) {
        int32_t g = __ldg(entries.g + at), h = HESSIANS ? __ldg(entries.h + at) : 0;
        if (max(abs(g), h) <= limit) continue;
        uint32_t row = __ldg(entries.row + at), own = __ldg(bins + row * stride);
        Sums sums = g == OVERSIZED ? strips.row_gradients.rounded(row) : Sums{g, h, 1};
#pragma unroll 1
        for (int place = 0; place < STRIP; place++) {
            if (wanted >> place & 1) table.add(cell_of(own, place), sums);
        }
    }
}

/* Return whether this is the last of n to arrive, after the writes of all. It leaves the count 0. */
__device__ bool is_last_of(unsigned *arrivals, unsigned n) {
    unsigned earlier;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(arrivals), "r"(n - 1) : "memory");
    return earlier == n - 1;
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

/* The best of some candidates. `choice` orders them as ties are broken. */
struct Leader {
    double score;
    int choice;
};
constexpr Leader NO_LEADER = {-INFINITY, NO_CHOICE};

/* Return the best of so many neighbouring lanes. */
template <int LANES> __device__ Leader best_of_lanes(Leader own) {
#pragma unroll
    for (int step = LANES / 2; step; step /= 2) {
        Leader other = {__shfl_xor_sync(ALL_LANES, own.score, step), __shfl_xor_sync(ALL_LANES, own.choice, step)};
        if (other.score > own.score || (other.score == own.score && other.choice < own.choice)) own = other;
    }
    return own;
}

/* A warp takes 32 bins of each feature, so it skips those that are short or that the node may not use. */
template <bool HESSIANS, bool BOUNDED>
__device__ Leader find_leader(const Strips &strips, int owner, int side, int strip,
                              const Cumulative<HESSIANS> &below) {
    Search search = {strips.nodes[owner][side].total()};
    Rules rules = strips.rules;
    rules.bounded = BOUNDED;
    if (BOUNDED) {
        double2 bounds = strips.bounds[2 * owner + side];
        search.lower = bounds.x, search.upper = bounds.y;
    }
    Leader leader = NO_LEADER;
#pragma unroll 1
    for (int place = 0; place < STRIP; place++) {
        int bin = (threadIdx.x + (2 * place + side) * 32) % 256; /* short features go to different warps */
        if (bin >= below.n_candidates[place]) continue;
        int monotone = BOUNDED ? strips.monotone[strip * STRIP + place] : 0;
        Sums missing = below.missing(place, search.total, strips.row_hess);
        Sums left = add_sums(below.get(place, bin, strips.row_hess), missing);
#pragma unroll 1
        for (int missing_right = 0; missing_right <= ((int32_t)missing.n != 0); missing_right++) {
            double score = candidate_score(left, &search, monotone, &rules);
            if (score > leader.score) leader = {score, (place * 256 + bin) * 2 + missing_right};
            left = subtract_sums(left, missing);
        }
    }
    return best_of_lanes<32>(leader);
}

template <bool HESSIANS>
__device__ Split split_of(Leader leader, const Strips &strips, const Sought &node, int strip,
                          const Cumulative<HESSIANS> &below) {
    if (leader.choice == NO_CHOICE) return no_split(-INFINITY);
    int place = leader.choice / 512, bin = leader.choice / 2 % 256, missing_left = !(leader.choice % 2);
    Sums left = below.get(place, bin, strips.row_hess), missing = below.missing(place, node.total(), strips.row_hess);
    return {leader.score, missing_left ? add_sums(left, missing) : left, missing.n, strip * STRIP + place, bin,
            missing_left};
}

/* A warp has a strip's best split. That of a node's last strip replies. */
__device__ void hand_in(const Strips &strips, int owner, int side, int strip, const Split &split) {
    int node = 2 * owner + side, lane = lane_index();
    Split *candidates = strips.candidates + node * strips.n_strips;
    unsigned *arrivals = strips.arrivals + owner * (strips.n_strips + 2) + strips.n_strips + side;
    if (lane == 0) candidates[strip] = split;
    if (!__any_sync(ALL_LANES, lane == 0 && is_last_of(arrivals, strips.n_strips))) return;
    __syncwarp();
    Leader leader = {-INFINITY, 0}; /* strips are in the order of their features, which breaks ties */
#pragma unroll 1
    for (int i = lane; i < strips.n_strips; i += 32) {
        if (double score = __ldcg(&candidates[i].score); score > leader.score) leader = {score, i};
    }
    const Split *best = candidates + best_of_lanes<32>(leader).choice;
    if (lane >= sizeof(Split) / 4) return;
    uint32_t word = __ldcg((const uint32_t *)best + lane);
    strips.reply.after<Split>(node).put(lane, word);
    ((uint32_t *)(strips.winners + node))[lane] = word;
}

template <bool HESSIANS, bool BOUNDED>
__global__ void __launch_bounds__(BUILD_THREADS, 2) search_strips(const __grid_constant__ Strips strips) {
    __shared__ __align__(16) union {
        Table<HESSIANS> table;
        Cumulative<HESSIANS> nodes[2];
    } shared;
    __shared__ Leader leaders[BUILD_WARPS];
    Table<HESSIANS> &table = shared.table;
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
    auto parent = strips.slots.column<HESSIANS>(nodes[1].slot, bins, panel, lane);

    Sums own[2][EACH] = {}; /* by bin, and later cumulative; the sibling's start as the parent's */
    int ranks[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) { /* these arrive while the rows are summed */
        if ((ranks[i] = first_bin + i) > last) continue;
        if (is_offered && (nodes[1].scan || nodes[1].keep)) own[1][i] = parent.get(first_bin + i);
        if (first_rank >= 0) ranks[i] = bins.ranks[first_rank + first_bin + i];
    }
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
            if (own[0][i].n) add_atomically(accumulator, first_bin + i, own[0][i]);
        }
        __syncthreads();
        unsigned *arrivals = strips.arrivals + owner * (strips.n_strips + 2) + strip;
        if (!__syncthreads_or(threadIdx.x == 0 && is_last_of(arrivals, strips.runs.pieces_of(owner)))) return;
    }

#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (is_accumulated && first_bin + i <= last) own[0][i] = accumulator.get(first_bin + i);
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
    for (int i = 1; i < EACH; i++) own[0][i] = add_sums(own[0][i], own[0][i - 1]);
    Sums earlier = sum_of_earlier<HESSIANS>(own[0][EACH - 1]); /* after which the table is free */
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        own[0][i] = add_sums(own[0][i], earlier);
        own[1][i] = subtract_sums(own[1][i], own[0][i]);
    }
#pragma unroll
    for (int side = 0; side < 2; side++) {
        auto stored = strips.slots.column<HESSIANS>(nodes[side].slot, bins, panel, lane);
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            int bin = first_bin + i;
            if (nodes[side].keep && is_offered && bin <= last) stored.set(bin, own[side][i]);
            shared.nodes[side].set(place, bin, own[side][i]);
        }
    }
    if (!strips.reply.words) return;
    if (int side = threadIdx.x / STRIP; side < 2) {
        bool scans = nodes[side].scan && is_offered && nodes[side].allowed.has(bins, feature);
        shared.nodes[side].n_candidates[place] = scans ? last : 0;
    }
    __syncthreads();

    int side = warp_index() / SIDE_WARPS;
    Leader leader = find_leader<HESSIANS, BOUNDED>(strips, owner, side, strip, shared.nodes[side]);
    if (lane_index() == 0) leaders[warp_index()] = leader;
    __syncthreads();
    if ((side = warp_index()) >= 2) return;
    leader = best_of_lanes<SIDE_WARPS>(leaders[side * SIDE_WARPS + lane_index() % SIDE_WARPS]);
    hand_in(strips, owner, side, strip, split_of(leader, strips, nodes[side], strip, shared.nodes[side]));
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
                     (unsigned *)fit->arrivals, fit->candidates, fit->winners, reply};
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
