/* Searching nodes whose rows are sparse, in time that follows their entries.
 *
 * Only the entries are added to a node's accumulator. A feature's usual bin is what they leave of
 * the node's total. A lane or a warp scans each feature, and only as many bins as it has. */
#include "scan.cuh"

namespace bonsai {
namespace {

constexpr int PIECES_PER_PROCESSOR = 8;
constexpr int LONG_ROW = 24; /* rows of more entries on average get a warp each, and others 8 lanes */
constexpr int FEW_BINS = 12; /* a feature of more bins gets a warp */

template <bool HESSIANS> __global__ void add_entries(const __grid_constant__ Batch batch, int lanes) {
    const Bins &bins = batch.bins;
    Piece piece = batch.pieces[blockIdx.x];
    const uint32_t *rows = batch.entries[batch.pairs[piece.owner].side].row;
    for (uint32_t at = piece.begin + threadIdx.x / lanes; at < piece.end; at += THREADS / lanes) {
        uint32_t row = rows[at];
        Sums sums = batch.row_gradients.rounded(row);
        int64_t end = bins.sparse.starts[row + 1];
        for (int64_t entry = bins.sparse.starts[row] + threadIdx.x % lanes; entry < end; entry += lanes) {
            int feature = bins.sparse.features[entry];
            if (!batch.features[feature]) continue;
            int bin = bins.rank_of(feature, bins.sparse.usual[feature] ^ bins.sparse.changes[entry]);
            add_atomically(batch.accumulators.column_of<HESSIANS>(piece.owner, bins, feature), bin, sums);
        }
    }
}

/* One lane or a whole warp, which takes a feature's bins so many at a time. */
template <int LANES> struct Group {
    int place = threadIdx.x % LANES;

    __device__ Sums from(Sums own, int other) const {
        if (LANES == 1) return own;
        return {__shfl_sync(ALL_LANES, own.g, other), __shfl_sync(ALL_LANES, own.h, other),
                __shfl_sync(ALL_LANES, (int32_t)own.n, other)};
    }

    /* Return the sum of this lane's and the earlier ones'. */
    __device__ Sums running(Sums own) const {
#pragma unroll
        for (int step = 1; step < LANES; step *= 2) {
            Sums earlier = from(own, max(place - step, 0));
            if (place >= step) own = add_sums(own, earlier);
        }
        return own;
    }
};

template <bool HESSIANS>
__device__ void consider(const Batch &batch, const Search &node, int feature, int bin, Sums below,
                         Sums missing, Split *best) {
    for (int missing_left = 1; missing_left >= ((int32_t)missing.n == 0); missing_left--) {
        Sums left = with_hessian<HESSIANS>(missing_left ? add_sums(below, missing) : below, batch.row_hess);
        double score = candidate_score(left, &node, batch.monotone[feature], &batch.rules);
        if (score > best->score) *best = {score, left, (int32_t)missing.n, feature, bin, missing_left};
    }
}

__device__ bool scans(const Search &node, int feature) {
    return node.node >= 0 && node.scan && (!node.allowed || node.allowed[feature]) &&
           !is_left_out(node.key, feature, node.share_left_out);
}

/* Make a feature's histograms for both nodes, as `scan_node` does, and leave its accumulator zero. */
template <bool HESSIANS, int LANES>
__device__ void scan_feature(const Batch &batch, int owner, int feature, Split *best) {
    const Bins &bins = batch.bins;
    const Search &built = batch.pairs[owner].pair.built, &sibling = batch.pairs[owner].pair.subtracted;
    Group<LANES> group;
    int last = bins.count[feature] - 1, usual = bins.rank_of(feature, bins.sparse.usual[feature]);
    auto source = batch.accumulators.column_of<HESSIANS>(owner, bins, feature);
    bool has_sibling = sibling.node >= 0 && (sibling.scan || sibling.keep);
    auto own = batch.slots.column_of<HESSIANS>(built.slot, bins, feature);
    auto parent = batch.slots.column_of<HESSIANS>(has_sibling ? sibling.slot : 0, bins, feature);

    Sums stored = {0, 0, 0};
    for (int bin = group.place; bin <= last; bin += LANES) stored = add_sums(stored, source.get(bin));
    Sums rest = subtract_sums(built.total, group.from(group.running(stored), LANES - 1));
    auto sums_of = [&](int bin) {
        return bin == usual ? add_sums(source.get(bin), rest) : source.get(bin);
    };
    Sums missing = sums_of(last), other_missing = {0, 0, 0}, passed = {0, 0, 0};
    if (has_sibling) {
        Sums total = add_sums(sibling.total, built.total);
        other_missing = subtract_sums(subtract_sums(total, parent.get(last - 1)), missing);
    }
    if (LANES > 1) __syncwarp(); /* the accumulator is now cleared, and the parent replaced */

    bool scans_built = scans(built, feature), scans_sibling = scans(sibling, feature);
    for (int first = 0; first <= last; first += LANES) {
        int bin = first + group.place;
        Sums below = add_sums(passed, group.running(bin <= last ? sums_of(bin) : Sums{0, 0, 0}));
        passed = group.from(below, LANES - 1);
        if (bin > last) continue;
        source.set(bin, {0, 0, 0});
        if (built.keep) own.set(bin, below);
        if (scans_built && bin < last) consider<HESSIANS>(batch, built, feature, bin, below, missing, best);
        if (!has_sibling) continue;
        below = subtract_sums(parent.get(bin), below);
        if (sibling.keep) parent.set(bin, below);
        if (scans_sibling && bin < last) {
            consider<HESSIANS>(batch, sibling, feature, bin, below, other_missing, best + 1);
        }
    }
}

/* The tree's features: first those of few bins, then the others. */
struct Listed {
    const int32_t *features;
    int n_few, n_all;

    __host__ __device__ int few_blocks() const { return divide_up(n_few, THREADS); }
    __host__ __device__ int blocks() const { return few_blocks() + divide_up(n_all - n_few, WARPS); }
};

template <bool HESSIANS>
__global__ void scan_features(const __grid_constant__ Batch batch, Listed listed) {
    int n_blocks = listed.blocks(), owner = blockIdx.x / n_blocks, block = blockIdx.x % n_blocks;
    const Siblings &pair = batch.pairs[owner].pair;
    Split best[2] = {no_split(pair.built.best.score), no_split(pair.subtracted.best.score)};
    if (block < listed.few_blocks()) {
        int at = block * THREADS + threadIdx.x;
        if (at < listed.n_few) scan_feature<HESSIANS, 1>(batch, owner, listed.features[at], best);
    } else {
        int at = listed.n_few + (block - listed.few_blocks()) * WARPS + warp_index();
        if (at < listed.n_all) scan_feature<HESSIANS, 32>(batch, owner, listed.features[at], best);
    }
    write_best(best[0], &batch.candidates[2 * owner * (int64_t)n_blocks + block]);
    write_best(best[1], &batch.candidates[(2 * owner + 1) * (int64_t)n_blocks + block]);
}

}  // namespace

void list_features(Fit *fit) {
    OnDevice current(fit->queue.device);
    std::vector<int32_t> listed;
    for (bool has_few : {true, false}) {
        for (int feature = 0; feature < fit->bins.n_features; feature++) {
            if (fit->features[feature] && (fit->n_bins[feature] <= FEW_BINS) == has_few) {
                listed.push_back(feature);
            }
        }
        (has_few ? fit->n_listed_first : fit->n_listed) = listed.size();
    }
    fit->queue.put(fit->listed, listed.data(), listed.size() * sizeof(int32_t));
    fit->queue.put(fit->sent_features, fit->features.data(), fit->features.size());
}

int launch_sparse(Fit *fit, const Siblings *pairs, int n, const Rules *rules) {
    std::vector<PlacedSiblings> placed;
    std::vector<Piece> pieces;
    int64_t rows = 0;
    for (int i = 0; i < n; i++) rows += fit->rows_of(pairs[i].built.node);
    int lanes = fit->problem.n_entries > LONG_ROW * fit->bins.n_rows ? 32 : 8, at_once = THREADS / lanes;
    int64_t size = at_once * (1 + rows / at_once / (PIECES_PER_PROCESSOR * fit->n_processors));
    for (int i = 0; i < n; i++) {
        Run run = fit->runs[pairs[i].built.node];
        placed.push_back({pairs[i], run.side, cut_run(run, size, i, 0, &pieces)});
    }
    Queue &queue = fit->queue;
    Batch batch = send_batch(fit, std::move(placed), rules);
    batch.pieces = queue.send(pieces);
    Listed listed = {fit->listed, fit->n_listed_first, fit->n_listed};
    queue.launch(fit->row_hess ? add_entries<false> : add_entries<true>, pieces.size(), THREADS, 0, batch,
                 lanes);
    queue.launch(fit->row_hess ? scan_features<false> : scan_features<true>, n * (int64_t)listed.blocks(),
                 THREADS, 0, batch, listed);
    return listed.blocks();
}

}  // namespace bonsai
