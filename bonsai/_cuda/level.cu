/* Choosing the one split of an oblivious level. */
#include "block.cuh"

namespace bonsai {
namespace {

struct LevelNode {
    Sums total;
    double score;
    int slot;
    Run run;
};

struct Level {
    const LevelNode *nodes;
    int n_nodes;
    Bins bins;
    Histograms slots;
    int64_t row_hess;

    __device__ Sums below(const LevelNode &node, int feature, int bin) const {
        if (!row_hess) return slots.column_of<true>(node.slot, bins, feature).get(bin);
        Sums sums = slots.column_of<false>(node.slot, bins, feature).get(bin);
        return with_hessian<false>(sums, row_hess);
    }
};

__device__ double gain_of(Sums left, const LevelNode &node, const Rules &rules) {
    if (!holds_floors(left, &rules) || !holds_floors(subtract_sums(node.total, left), &rules)) {
        return 0.0;
    }
    Ratio ratio = children_ratio(to_double(left.g), to_double(left.h), to_double(node.total.g),
                                 to_double(node.total.h), rules.l1, rules.l2);
    return level_gain(ratio.above / ratio.below, node.score);
}

/* A thread owns a candidate and adds up its gains in node order, as the host does. Where a block has
 * only one line, its other warps work out the gains of the next nodes. */
template <int LINES>
__global__ void add_gains(Level level, const int32_t *panels, int blocks_per_panel,
                          const uint8_t *allowed, Rules rules, bool first, double *gains,
                          Split *candidates) {
    constexpr int SHARERS = WARPS / LINES;
    __shared__ double2 passed[SHARERS][32];
    int panel = panels[blockIdx.x / blocks_per_panel], feature = panel * PANEL + lane_index();
    int bin = blockIdx.x % blocks_per_panel * LINES + warp_index() / SHARERS, turn = warp_index() % SHARERS;
    int last = level.bins.count[feature] - 1;
    bool exists = allowed[feature] && bin < last, is_owner = exists && turn == 0;
    double2 *own = is_owner ? (double2 *)gains + level.bins.place(feature) + bin * PANEL : nullptr;
    auto [with_missing, without] = is_owner && !first ? *own : double2{0.0, 0.0};

    Sums next = {}, next_present = {};
    auto request = [&](int i) {
        if (!exists || i >= level.n_nodes) return;
        next = level.below(level.nodes[i], feature, bin);
        next_present = level.below(level.nodes[i], feature, last - 1);
    };
    request(turn);
    for (int start = 0; start < level.n_nodes; start += SHARERS) {
        double2 gain = {0.0, 0.0};
        if (exists && start + turn < level.n_nodes) {
            const LevelNode &node = level.nodes[start + turn];
            Sums below = next, missing = subtract_sums(node.total, next_present);
            request(start + turn + SHARERS);
            gain.y = gain_of(below, node, rules);
            gain.x = missing.n ? gain_of(add_sums(below, missing), node, rules) : gain.y;
        }
        with_missing += gain.x, without += gain.y;
        if (SHARERS == 1) continue;
        __syncthreads();
        passed[turn][lane_index()] = gain;
        __syncthreads();
        for (int i = 1; is_owner && i < min(SHARERS, level.n_nodes - start); i++) {
            with_missing += passed[i][lane_index()].x, without += passed[i][lane_index()].y;
        }
    }
    Split best = no_split(0.0);
    if (is_owner) {
        *own = {with_missing, without};
        bool missing_left = with_missing >= without;
        double score = missing_left ? with_missing : without;
        if (score > 0.0) best = {score, {0, 0, 0}, 0, feature, bin, missing_left};
    }
    write_best(best, &candidates[blockIdx.x]);
}

__global__ void pick_best(const Split *candidates, int n, Split *result) {
    write_best_of(candidates, n, result);
}

__device__ void measure_node(const Level &level, const LevelNode &node, const RowGradients &row_gradients,
                             const uint32_t *rows, Split *own) {
    int feature = own->feature, last = level.bins.count[feature] - 1;
    if (node.slot >= 0) {
        if (threadIdx.x) return;
        Sums below = level.below(node, feature, own->bin);
        Sums missing = subtract_sums(node.total, level.below(node, feature, last - 1));
        own->left = own->missing_left ? add_sums(below, missing) : below;
        own->n_missing = missing.n;
        return;
    }
    Sums left = {0, 0, 0};
    int64_t n_missing = 0;
    for (uint32_t at = node.run.begin + threadIdx.x; at < node.run.end; at += THREADS) {
        int bin = level.bins.ranked_at(feature, rows[at]);
        n_missing += bin == last;
        if (bin_goes_left(bin, own->bin, own->missing_left ? last : -1)) {
            left = add_sums(left, row_gradients.rounded(rows[at]));
        }
    }
    add_from_block(&own->left, left);
    add_from_block(&own->n_missing, n_missing);
}

/* Block i replies with the level's split, which has no sums yet, and node i's left sums in it. */
__global__ void measure_nodes(Level level, RowGradients row_gradients, const uint32_t *rows_0,
                              const uint32_t *rows_1, const Split *split, Reply reply) {
    __shared__ Split own;
    LevelNode node = level.nodes[blockIdx.x];
    if (threadIdx.x == 0) own = *split;
    __syncthreads();
    if (own.feature >= 0) measure_node(level, node, row_gradients, node.run.side ? rows_1 : rows_0, &own);
    __syncthreads();
    if (warp_index() == 0) reply.after<Split>(blockIdx.x).put_from_warp(&own);
}

Level send_level(Fit *fit, const Search *nodes, int n, const Rules *rules) {
    std::vector<LevelNode> listed;
    for (const Search *node = nodes; node < nodes + n; node++) {
        double score = rules ? node_score(node->total, rules) : 0.0;
        listed.push_back({node->total, score, node->slot, fit->runs[node->node]});
    }
    return {fit->queue.send(listed), n, fit->bins, fit->slots, fit->row_hess};
}

}  // namespace

void score_level(Fit *fit, const Search *nodes, int n, const Rules *rules, bool first) {
    static_assert(LEVEL_LINES == WARPS);
    OnDevice current(fit->queue.device);
    std::vector<uint8_t> allowed = fit->features;
    for (int i = 0; nodes->allowed && i < fit->bins.n_features; i++) allowed[i] &= nodes->allowed[i];
    fit->queue.launch_later(fit->level_lines() == 1 ? add_gains<1> : add_gains<LEVEL_LINES>,
                            fit->panels.size() * fit->level_blocks(), THREADS, 0,
                            send_level(fit, nodes, n, rules), fit->queue.send(fit->panels),
                            fit->level_blocks(), fit->queue.send(allowed), *rules, first,
                            fit->level_gains, fit->candidates);
}

void choose_level(Fit *fit, Search *nodes, int n, Split *best) {
    OnDevice current(fit->queue.device);
    Queue &queue = fit->queue;
    Split *split = queue.zeros<Split>(1);
    Level level = send_level(fit, nodes, n, nullptr);
    Reply reply = queue.reply(n * sizeof(Split));
    int n_candidates = fit->panels.size() * fit->level_blocks();
    queue.launch(pick_best, 1, THREADS, 0, fit->candidates, n_candidates, split);
    queue.launch(measure_nodes, n, THREADS, 0, level, fit->row_gradients, fit->entries[0].row,
                 fit->entries[1].row, split, reply);
    for (int i = 0; i < n; i++) queue.hear(reply.after<Split>(i), &nodes[i].best, 1);
    queue.end_wait();
    Split found = nodes[0].best;
    found.left = {0, 0, 0}, found.n_missing = 0;
    keep_better(best, &found);
}

}  // namespace bonsai
