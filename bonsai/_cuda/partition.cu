/* Moving a node's entries to its children, and taking every row down the finished tree. */
#include "tally.cuh"

namespace bonsai {
namespace {

constexpr int PIECES_PER_PROCESSOR = 16;

struct Division {
    uint64_t cursor; /* the rows placed: the left child's in the low half, the right's above */
    uint32_t begin, end;
    int feature, bin, also_left, side;
};

/* The left child grows from the start of the run and the right one from its end, so one pass is
 * enough. Tiles land in any order, which no sum can tell. */
__global__ void divide_rows(Bins bins, Entries even, Entries odd, Division *divisions,
                            const Piece *pieces) {
    Piece piece = pieces[blockIdx.x];
    Division *shared = &divisions[piece.owner];
    int feature = shared->feature, bin = shared->bin, also_left = shared->also_left;
    Entries from = shared->side ? odd : even, to = shared->side ? even : odd;
    for (uint32_t tile = piece.begin; tile < piece.end; tile += TILE) {
        uint32_t rows[TILE_ROUNDS];
        int32_t g[TILE_ROUNDS], h[TILE_ROUNDS], values[TILE_ROUNDS];
#pragma unroll
        for (int round = 0; round < TILE_ROUNDS; round++) {
            uint32_t at = min(tile + tile_offset(round), piece.end - 1);
            rows[round] = from.row[at], g[round] = from.g[at], h[round] = from.h ? from.h[at] : 0;
        }
        if (bins.is_sparse()) {
#pragma unroll
            for (int i = 0; i < TILE_ROUNDS; i++) {
                values[i] = tile + tile_offset(i) < piece.end ? bins.sparse_at(feature, rows[i]) : 0;
            }
        } else {
#pragma unroll
            for (int i = 0; i < TILE_ROUNDS; i++) values[i] = bins.dense_at(feature, rows[i]);
        }
        if (bins.is_ranked(feature)) {
#pragma unroll
            for (int &value : values) value = bins.rank_of(feature, value);
        }

        unsigned left[TILE_ROUNDS];
        uint32_t first = tile + tile_offset(0) - lane_index(), n_left = 0;
        uint32_t n_rows = first < piece.end ? min(piece.end - first, 32 * TILE_ROUNDS) : 0;
#pragma unroll
        for (int round = 0; round < TILE_ROUNDS; round++) {
            bool exists = tile + tile_offset(round) < piece.end;
            left[round] = __ballot_sync(ALL_LANES, exists && bin_goes_left(values[round], bin, also_left));
            n_left += __popc(left[round]);
        }
        uint64_t places = claim(&shared->cursor, n_left | uint64_t(n_rows - n_left) << 32);
        uint32_t next_left = shared->begin + (uint32_t)places;
        uint32_t next_right = shared->end - uint32_t(places >> 32) - (n_rows - n_left);
#pragma unroll
        for (int round = 0; round < TILE_ROUNDS; round++) {
            bool goes_left = left[round] >> lane_index() & 1;
            uint32_t at = goes_left ? next_left + lanes_before(left[round])
                                    : next_right + lanes_before(~left[round]);
            if (tile + tile_offset(round) < piece.end) {
                to.row[at] = rows[round], to.g[at] = g[round];
                if (to.h) to.h[at] = h[round];
            }
            next_left += __popc(left[round]), next_right += __popc(~left[round]);
        }
    }
}

__global__ void add_leaf_values(Bins bins, const Step *tree, const double *values, double *scores) {
    int64_t row = thread_index();
    if (row >= bins.n_rows) return;
    double score = scores[row];
    scores[row] = score + values[leaf_of(bins, tree, row)];
}

__global__ void write_leaves(Bins bins, const Step *tree, int32_t *leaves) {
    int64_t row = thread_index();
    if (row < bins.n_rows) leaves[row] = leaf_of(bins, tree, row);
}

__global__ void add_weights(Bins bins, const Step *tree, const uint8_t *selection,
                            const int64_t *weights, int64_t *sums) {
    __shared__ Tally tally;
    tally.open();
    for (int64_t row = thread_index(); row < bins.n_rows; row += stride()) {
        if (selection && !selection[row]) continue;
        tally.add(sums, leaf_of(bins, tree, row), weights ? weights[row] : 1);
    }
    tally.close(sums);
}

}  // namespace

void partition(Fit *fit, const Route *routes, int n) {
    OnDevice current(fit->queue.device);
    int64_t rows = 0;
    for (int i = 0; i < n; i++) rows += fit->runs[routes[i].node].end - fit->runs[routes[i].node].begin;
    int64_t size = TILE * (1 + rows / TILE / (PIECES_PER_PROCESSOR * fit->n_processors));
    std::vector<Division> divisions;
    std::vector<Piece> pieces;
    for (int i = 0; i < n; i++) {
        const Route &route = routes[i];
        Run run = fit->runs[route.node];
        divisions.push_back({0, run.begin, run.end, route.feature, route.bin, route.also_left,
                             run.side});
        cut_run(run, size, i, 0, &pieces);
    }
    Division *sent = fit->queue.send(divisions);
    fit->queue.launch_later(divide_rows, pieces.size(), THREADS, 0, fit->bins, fit->entries[0],
                            fit->entries[1], sent, fit->queue.send(pieces));

    /* The routes tell the children's sizes without a wait, unless they count others' rows too. */
    const Division *done = fit->problem.shares_rows ? fit->queue.fetch(sent, n) : nullptr;
    for (int i = 0; i < n; i++) {
        Run run = fit->runs[routes[i].node];
        uint32_t middle = run.begin + uint32_t(done ? done[i].cursor : routes[i].n_left);
        fit->runs.resize(std::max<size_t>(fit->runs.size(), routes[i].left + 2));
        fit->runs[routes[i].left] = {run.begin, middle, !run.side};
        fit->runs[routes[i].left + 1] = {middle, run.end, !run.side};
    }
}

void set_tree(Fit *fit, const Route *tree, int n_nodes) {
    fit->tree.clear();
    for (const Route *node = tree; node < tree + n_nodes; node++) {
        int32_t bin = node->left < 0 ? node->leaf : node->bin;
        fit->tree.push_back({node->left, node->feature, bin, node->also_left});
    }
}

void weigh_leaves(Fit *fit, int n_leaves, int64_t *weights) {
    OnDevice current(fit->queue.device);
    int64_t *sums = fit->queue.zeros<int64_t>(n_leaves);
    fit->queue.launch(add_weights, striding_blocks(fit->bins.n_rows), THREADS, 0, fit->bins,
                      fit->queue.send(fit->tree), fit->selected(), fit->integers, sums);
    fit->queue.fetch_into(weights, sums, n_leaves);
}

const int32_t *list_leaves(Fit *fit) {
    fit->queue.launch(write_leaves, divide_up(fit->bins.n_rows, THREADS), THREADS, 0, fit->bins,
                      fit->queue.send(fit->tree), fit->idle_leaves());
    return fit->idle_leaves();
}

void find_leaves(Fit *fit, int32_t *leaves) {
    OnDevice current(fit->queue.device);
    fit->queue.download(leaves, list_leaves(fit), fit->bins.n_rows * sizeof(int32_t));
}

void add_to_scores(Fit *fit, int output, const double *leaf_values, int n_leaves) {
    OnDevice current(fit->queue.device);
    fit->queue.launch(add_leaf_values, divide_up(fit->bins.n_rows, THREADS), THREADS, 0, fit->bins,
                      fit->queue.send(fit->tree), fit->queue.send(leaf_values, n_leaves),
                      fit->scores + output * fit->bins.n_rows);
}

}  // namespace bonsai
