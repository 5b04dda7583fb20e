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

/* A thread owns a candidate and adds up its gains in node order, as the host does. */
__global__ void add_gains(Level level, const int32_t *panels, int blocks_per_panel,
                          const uint8_t *allowed, Rules rules, bool first, double *gains,
                          Split *candidates) {
    int panel = panels[blockIdx.x / blocks_per_panel], feature = panel * PANEL + lane_index();
    int bin = blockIdx.x % blocks_per_panel * LEVEL_LINES + warp_index();
    int last = level.bins.count[feature] - 1;
    Split best = no_split(0.0);
    if (allowed[feature] && bin < last) {
        double *own = gains + 2 * (level.bins.place(feature) + bin * PANEL);
        double with_missing = first ? 0.0 : own[0], without = first ? 0.0 : own[1];
        Sums next = level.below(level.nodes[0], feature, bin);
        Sums next_present = level.below(level.nodes[0], feature, last - 1);
        for (int i = 0; i < level.n_nodes; i++) {
            const LevelNode &node = level.nodes[i];
            const LevelNode &following = level.nodes[min(i + 1, level.n_nodes - 1)];
            Sums below = next, missing = subtract_sums(node.total, next_present);
            next = level.below(following, feature, bin);
            next_present = level.below(following, feature, last - 1);
            double gain = gain_of(below, node, rules);
            without += gain;
            with_missing += missing.n ? gain_of(add_sums(below, missing), node, rules) : gain;
        }
        own[0] = with_missing, own[1] = without;
        bool missing_left = with_missing >= without;
        double score = missing_left ? with_missing : without;
        if (score > 0.0) best = {score, {0, 0, 0}, 0, feature, bin, missing_left};
    }
    write_best(best, &candidates[blockIdx.x]);
}

/* splits[0] is the level's. Block i adds node i's left sums to splits[i + 1]. */
__global__ void measure_nodes(Level level, RowGradients row_gradients, const uint32_t *rows_0,
                              const uint32_t *rows_1, Split *splits) {
    Split split = splits[0], *own = &splits[blockIdx.x + 1];
    LevelNode node = level.nodes[blockIdx.x];
    if (split.feature < 0) return;
    int last = level.bins.count[split.feature] - 1;
    if (node.slot >= 0) {
        if (threadIdx.x) return;
        Sums below = level.below(node, split.feature, split.bin);
        Sums missing = subtract_sums(node.total, level.below(node, split.feature, last - 1));
        own->left = split.missing_left ? add_sums(below, missing) : below;
        own->n_missing = missing.n;
        return;
    }
    Sums left = {0, 0, 0};
    int64_t n_missing = 0;
    for (uint32_t at = node.run.begin + threadIdx.x; at < node.run.end; at += THREADS) {
        uint32_t row = (node.run.side ? rows_1 : rows_0)[at];
        int bin = level.bins.ranked_at(split.feature, row);
        n_missing += bin == last;
        if (bin_goes_left(bin, split.bin, split.missing_left ? last : -1)) {
            left = add_sums(left, row_gradients.rounded(row));
        }
    }
    add_from_block(&own->left, left);
    add_from_block(&own->n_missing, n_missing);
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
    fit->queue.launch_later(add_gains, fit->panels.size() * fit->level_blocks(), THREADS, 0,
                      send_level(fit, nodes, n, rules), fit->queue.send(fit->panels),
                      fit->level_blocks(), fit->queue.send(allowed), *rules, first,
                      fit->level_gains, fit->candidates);
}

void choose_level(Fit *fit, Search *nodes, int n, Split *best) {
    OnDevice current(fit->queue.device);
    Split *splits = fit->queue.zeros<Split>(n + 1);
    Level level = send_level(fit, nodes, n, nullptr);
    int n_candidates = fit->panels.size() * fit->level_blocks();
    fit->queue.launch(pick_best, 1, THREADS, 0, fit->candidates, n_candidates, splits);
    fit->queue.launch(measure_nodes, n, THREADS, 0, level, fit->row_gradients, fit->entries[0].row,
                      fit->entries[1].row, splits);
    const Split *found = fit->queue.fetch(splits, n + 1);
    keep_better(best, found);
    for (int i = 0; i < n; i++) {
        nodes[i].best = *best;
        nodes[i].best.left = found[i + 1].left, nodes[i].best.n_missing = found[i + 1].n_missing;
    }
}

}  // namespace bonsai
