/* Taking binned rows down a forest. */
#include "block.cuh"

namespace bonsai {
namespace {

constexpr int TREES_AT_ONCE = 4; /* whose loads overlap */

/* A thread adds the trees of one output to one row's score, from first to last as the host does. */
template <class Bin>
__global__ void add_trees(Forest forest, const Bin *bins, int64_t n_rows, unsigned row_blocks,
                          double *scores) {
    int output = blockIdx.x / row_blocks;
    int64_t row = blockIdx.x % row_blocks * (int64_t)THREADS + threadIdx.x;
    if (row >= n_rows) return;
    double score = scores[output * n_rows + row];
    auto goes_right = [&](const Step &step) {
        return !step_goes_left(step, forest.sets, __ldg(bins + step.feature * n_rows + row));
    };
    for (int first = output; first < forest.n_trees; first += TREES_AT_ONCE * forest.n_outputs) {
        const Step *steps[TREES_AT_ONCE];
        int nodes[TREES_AT_ONCE], depth = 0;
        int64_t first_leaf[TREES_AT_ONCE];
#pragma unroll
        for (int i = 0; i < TREES_AT_ONCE; i++) {
            Tree tree = forest.trees[min(first + i * forest.n_outputs, forest.n_trees - 1)];
            steps[i] = forest.steps + tree.first_step, first_leaf[i] = tree.first_leaf, nodes[i] = 0;
            if (!tree.oblivious) {
                depth = max(depth, tree.depth);
                continue;
            }
            for (int level = 0; level < tree.depth; level++) {
                nodes[i] += nodes[i] + goes_right(steps[i][level]);
            }
            first_leaf[i] += nodes[i];
            steps[i] += tree.depth, nodes[i] = 0;
        }
        Step at[TREES_AT_ONCE];
#pragma unroll
        for (int i = 0; i < TREES_AT_ONCE; i++) at[i] = steps[i][0];
        for (bool moves = true; moves && depth; depth--) {
            moves = false;
#pragma unroll
            for (int i = 0; i < TREES_AT_ONCE; i++) {
                int right = goes_right(at[i]);
                if (at[i].left >= 0) nodes[i] = at[i].left + right, moves = true;
            }
#pragma unroll
            for (int i = 0; i < TREES_AT_ONCE; i++) at[i] = steps[i][nodes[i]];
        }
#pragma unroll
        for (int i = 0; i < TREES_AT_ONCE; i++) {
            if (first + i * forest.n_outputs >= forest.n_trees) break;
            score += forest.values[first_leaf[i] + at[i].bin];
        }
    }
    scores[output * n_rows + row] = score;
}

}  // namespace

void add_scores(Queue *queue, Forest forest, View bins, double *scores) {
    OnDevice current(queue->device);
    forest.steps = queue->send(forest.steps, forest.n_steps);
    forest.trees = queue->send(forest.trees, forest.n_trees);
    forest.sets = queue->send(forest.sets, forest.n_words);
    forest.values = queue->send(forest.values, forest.n_leaves);
    unsigned row_blocks = divide_up(bins.n_rows, THREADS);
    auto launch = [&](auto *typed, auto kernel) {
        queue->launch(kernel, row_blocks * (int64_t)forest.n_outputs, THREADS, 0, forest, typed,
                      bins.n_rows, row_blocks, scores);
    };
    if (bins.item_size == 1) launch((const uint8_t *)bins.data, add_trees<uint8_t>);
    if (bins.item_size == 2) launch((const uint16_t *)bins.data, add_trees<uint16_t>);
    queue->wait();
}

}  // namespace bonsai
