/* Moving a node's entries to its children, and taking every row down the finished tree. */
#include "tally.cuh"

namespace bonsai {
namespace {

constexpr int PIECES_PER_PROCESSOR = 16, SPREAD_BLOCKS = 4; /* for each processor */
constexpr int64_t MOST_AHEAD = 32 << 10; /* rows likewise: more would be too costly to divide in vain */

struct Divisions {
    Runs<DIVIDED_RUNS> runs;
    Step steps[DIVIDED_RUNS];
    const Split *winners; /* unless null, a step only has the index of its split in `left` */
    uint64_t *cursors; /* the rows placed: the left child's in the low half, the right's above */
    uint32_t *n_left;  /* written unless null */
};

/* The left child grows from the start of the run and the right one from its end, so one pass is
 * enough. Tiles land in any order, which no sum can tell. */
template <int ROUNDS>
__global__ void __launch_bounds__(THREADS, 4)
    divide_rows(Bins bins, Entries even, Entries odd, const __grid_constant__ Divisions divisions) {
    Piece piece = divisions.runs.piece(blockIdx.x);
    Run run = divisions.runs.runs[piece.owner];
    auto [index, feature, bin, also_left] = divisions.steps[piece.owner];
    if (divisions.winners) {
        const Split &split = divisions.winners[index];
        if ((feature = split.feature) < 0) return;
        bin = split.bin, also_left = split.missing_left ? bins.count[feature] - 1 : -1;
    }
    uint64_t *cursor = divisions.cursors + piece.owner;
    Entries from = run.side ? odd : even, to = run.side ? even : odd;
    for (uint32_t tile = piece.begin; tile < piece.end; tile += THREADS * ROUNDS) {
        uint32_t rows[ROUNDS];
        int32_t g[ROUNDS], h[ROUNDS], values[ROUNDS];
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            uint32_t at = min(tile + tile_offset<ROUNDS>(round), piece.end - 1);
            rows[round] = from.row[at], g[round] = from.g[at], h[round] = from.h ? from.h[at] : 0;
        }
#pragma unroll
        for (int i = 0; i < ROUNDS; i++) {
            values[i] = ROUNDS == 1 ? bins.at(feature, rows[i]) : bins.dense_at(feature, rows[i]);
        }
        if (bins.is_ranked(feature)) {
#pragma unroll
            for (int &value : values) value = bins.rank_of(feature, value);
        }

        unsigned left[ROUNDS];
        uint32_t first = tile + tile_offset<ROUNDS>(0) - lane_index(), n_left = 0;
        uint32_t n_rows = first < piece.end ? min(piece.end - first, 32 * ROUNDS) : 0;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            bool exists = tile + tile_offset<ROUNDS>(round) < piece.end;
            left[round] = __ballot_sync(ALL_LANES, exists && bin_goes_left(values[round], bin, also_left));
            n_left += __popc(left[round]);
        }
        uint64_t places = claim(cursor, n_left | uint64_t(n_rows - n_left) << 32);
        uint32_t next_left = run.begin + (uint32_t)places;
        uint32_t next_right = run.end - uint32_t(places >> 32) - (n_rows - n_left);
        if (n_rows && next_left + n_left == next_right && lane_index() == 0) { /* the children meet */
            *cursor = 0;
            if (divisions.n_left) divisions.n_left[piece.owner] = next_right - run.begin;
        }
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            bool goes_left = left[round] >> lane_index() & 1;
            uint32_t at = goes_left ? next_left + lanes_before(left[round])
                                    : next_right + lanes_before(~left[round]);
            if (tile + tile_offset<ROUNDS>(round) < piece.end) {
                to.row[at] = rows[round], to.g[at] = g[round];
                if (to.h) to.h[at] = h[round];
            }
            next_left += __popc(left[round]), next_right += __popc(~left[round]);
        }
    }
}

__global__ void add_leaf_values(Bins bins, const Step *tree, const int32_t *leaves, const double *values,
                                double *scores) {
    int64_t row = thread_index();
    if (row >= bins.n_rows) return;
    double score = scores[row];
    scores[row] = score + values[tree ? leaf_of(bins, tree, row) : leaves[row]];
}

__global__ void write_leaves(Bins bins, const Step *tree, int32_t *leaves) {
    int64_t row = thread_index();
    if (row < bins.n_rows) leaves[row] = leaf_of(bins, tree, row);
}

__global__ void add_weights(Bins bins, const Step *tree, const uint8_t *selection,
                            const int64_t *weights, int32_t *leaves, int64_t *sums) {
    __shared__ Tally tally;
    tally.open();
    for (int64_t row = thread_index(); row < bins.n_rows; row += stride()) {
        if (selection && !selection[row]) continue;
        tally.add(sums, leaves[row] = leaf_of(bins, tree, row), weights ? weights[row] : 1);
    }
    tally.close(sums);
}

struct Division {
    int node;
    Step step;
};

int64_t count_rows(const Fit *fit, const std::vector<Division> &list) {
    int64_t rows = 0;
    for (const Division &division : list) rows += fit->rows_of(division.node);
    return rows;
}

void launch_divisions(Fit *fit, const std::vector<Division> &list, const Split *winners, uint32_t *n_left) {
    /* Where rows are few or their bins must be searched for, a thread takes only one at a time. */
    int64_t rows = count_rows(fit, list);
    bool is_spread = fit->bins.is_sparse() || rows <= SPREAD_BLOCKS * THREADS * fit->n_processors;
    int64_t tile = is_spread ? THREADS : TILE;
    int64_t size = tile * (1 + rows / tile / (PIECES_PER_PROCESSOR * fit->n_processors));
    for (size_t first = 0; first < list.size(); first += DIVIDED_RUNS) {
        Divisions divisions = {{}, {}, winners, fit->cursors, n_left ? n_left + first : nullptr};
        for (size_t i = first; i < std::min(list.size(), first + DIVIDED_RUNS); i++) {
            divisions.steps[divisions.runs.n] = list[i].step;
            divisions.runs.add(fit->runs[list[i].node], size);
        }
        fit->queue.launch(is_spread ? divide_rows<1> : divide_rows<TILE_ROUNDS>, divisions.runs.n_pieces(),
                          THREADS, 0, fit->bins, fit->entries[0], fit->entries[1], divisions);
    }
}

}  // namespace

/* The GPU would be idle while the host decides. A node can only be split by its winner, and if it
 * stays a leaf, its own entries are still where they were. */
void divide_ahead(Fit *fit, const Siblings *pairs, int n) {
    std::vector<Division> list;
    for (int i = 0; i < 2 * n; i++) {
        const Search &node = i % 2 ? pairs[i / 2].subtracted : pairs[i / 2].built;
        if (node.node >= 0 && node.scan && node.keep) list.push_back({node.node, {i}});
    }
    if (fit->problem.shares_rows || count_rows(fit, list) > MOST_AHEAD * fit->n_processors) return;
    launch_divisions(fit, list, fit->winners, nullptr);
    for (const Division &division : list) fit->runs[division.node].is_divided = true;
}

void partition(Fit *fit, const Route *routes, int n) {
    std::vector<Division> list;
    for (const Route *route = routes; route < routes + n; route++) {
        if (fit->runs[route->node].is_divided) continue;
        list.push_back({route->node, {route->left, route->feature, route->bin, route->also_left}});
    }
    const uint32_t *n_left = nullptr;
    if (!list.empty()) {
        OnDevice current(fit->queue.device);
        /* The routes tell the children's sizes without a wait, unless they count others' rows too. */
        uint32_t *sent = fit->problem.shares_rows ? fit->queue.zeros<uint32_t>(n) : nullptr;
        launch_divisions(fit, list, nullptr, sent);
        if (sent) n_left = fit->queue.fetch(sent, n);
    }
    for (int i = 0; i < n; i++) {
        Run run = fit->runs[routes[i].node];
        uint32_t middle = run.begin + (n_left ? n_left[i] : (uint32_t)routes[i].n_left);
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
                      fit->queue.send(fit->tree), fit->selected(), fit->integers, fit->idle_leaves(), sums);
    fit->knows_leaves = !fit->selected(); /* a split's missing side may yet change, but for no such row */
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
                      fit->knows_leaves ? nullptr : fit->queue.send(fit->tree), fit->idle_leaves(),
                      fit->queue.send(leaf_values, n_leaves), fit->scores + output * fit->bins.n_rows);
}

}  // namespace bonsai
