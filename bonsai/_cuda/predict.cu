/* Taking binned rows down a forest. */
#include "block.cuh"

namespace bonsai {
namespace {

constexpr int TREES_AT_ONCE = 4; /* whose loads overlap */
constexpr int ROWS_AT_ONCE = 4;  /* which share the loads of an oblivious tree's levels */

/* A thread adds the trees of one output to one row's score, from first to last as the host does. */
template <class Bin>
__global__ void add_trees(Forest forest, const Bin *bins, int64_t n_rows, unsigned row_blocks,
                          const double *bases, double *scores) {
    int output = blockIdx.x / row_blocks;
    int64_t row = blockIdx.x % row_blocks * (int64_t)THREADS + threadIdx.x;
    if (row >= n_rows) return;
    double score = bases ? bases[output] : scores[output * n_rows + row];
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

/* The same for a forest of oblivious trees alone, where every row reads the same steps. */
template <class Bin>
__global__ void add_oblivious_trees(Forest forest, const Bin *bins, int64_t n_rows,
                                    unsigned row_blocks, const double *bases, double *scores) {
    int output = blockIdx.x / row_blocks;
    int64_t first = blockIdx.x % row_blocks * (int64_t)(ROWS_AT_ONCE * THREADS) + threadIdx.x;
    if (first >= n_rows) return;
    scores += output * n_rows + first;
    int offsets[ROWS_AT_ONCE]; /* past the last row, the first is repeated */
    double own[ROWS_AT_ONCE];
#pragma unroll
    for (int i = 0; i < ROWS_AT_ONCE; i++) {
        offsets[i] = first + i * THREADS < n_rows ? i * THREADS : 0;
        own[i] = bases ? bases[output] : scores[offsets[i]];
    }
    for (int index = output; index < forest.n_trees; index += forest.n_outputs) {
        Tree tree = forest.trees[index];
        int leaves[ROWS_AT_ONCE] = {};
        for (int level = 0; level < tree.depth; level++) {
            Step step = forest.steps[tree.first_step + level];
            const Bin *column = bins + step.feature * n_rows + first;
            int found[ROWS_AT_ONCE];
#pragma unroll
            for (int i = 0; i < ROWS_AT_ONCE; i++) found[i] = __ldg(column + offsets[i]);
#pragma unroll
            for (int i = 0; i < ROWS_AT_ONCE; i++) {
                leaves[i] += leaves[i] + !step_goes_left(step, forest.sets, found[i]);
            }
        }
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) own[i] += forest.values[tree.first_leaf + leaves[i]];
    }
#pragma unroll
    for (int i = 0; i < ROWS_AT_ONCE; i++) scores[offsets[i]] = own[i];
}

__global__ void add_to_sparse_rows(Forest forest, Bins bins, double *scores) {
    int64_t at = thread_index(), row = at % bins.n_rows;
    if (at >= forest.n_outputs * bins.n_rows) return;
    auto goes_right = [&](const Step &step) {
        return !step_goes_left(step, forest.sets, bins.sparse_at(step.feature, row));
    };
    double score = scores[at];
    for (int index = at / bins.n_rows; index < forest.n_trees; index += forest.n_outputs) {
        Tree tree = forest.trees[index];
        const Step *steps = forest.steps + tree.first_step;
        int leaf = 0;
        if (tree.oblivious) {
            for (int level = 0; level < tree.depth; level++) leaf += leaf + goes_right(steps[level]);
        } else {
            Step step = steps[0];
            while (step.left >= 0) step = steps[step.left + goes_right(step)];
            leaf = step.bin;
        }
        score += forest.values[tree.first_leaf + leaf];
    }
    scores[at] = score;
}

Forest send_forest(Queue *queue, Forest forest) {
    forest.steps = queue->send(forest.steps, forest.n_steps);
    forest.trees = queue->send(forest.trees, forest.n_trees);
    forest.sets = queue->send(forest.sets, forest.n_words);
    forest.values = queue->send(forest.values, forest.n_leaves);
    return forest;
}

}  // namespace

void score_forest(Fit *fit, Forest forest, double *on_device) {
    OnDevice current(fit->queue.device);
    if (!fit->bins.is_sparse()) {
        std::vector<double> zeros(forest.n_outputs);
        return add_scores(&fit->queue, forest, fit->problem.columns, zeros.data(), on_device);
    }
    fit->queue.clear(on_device, forest.n_outputs * fit->bins.n_rows * sizeof(double));
    add_sparse_scores(&fit->queue, forest, fit->bins.sparse, fit->bins.n_rows, on_device);
}

void add_sparse_scores(Queue *queue, Forest forest, SparseRows rows, int64_t n_rows, double *scores) {
    OnDevice current(queue->device);
    Bins bins = {};
    bins.sparse = rows, bins.n_rows = n_rows;
    queue->launch(add_to_sparse_rows, divide_up(forest.n_outputs * n_rows, THREADS), THREADS, 0,
                  send_forest(queue, forest), bins, scores);
}

void add_scores(Queue *queue, Forest forest, View bins, const double *bases, double *scores) {
    OnDevice current(queue->device);
    bool is_oblivious = std::all_of(forest.trees, forest.trees + forest.n_trees,
                                    [](const Tree &tree) { return tree.oblivious; });
    forest = send_forest(queue, forest);
    if (bases) bases = queue->send(bases, forest.n_outputs);
    unsigned row_blocks = divide_up(bins.n_rows, is_oblivious ? ROWS_AT_ONCE * THREADS : THREADS);
    auto launch = [&](auto bin) {
        using Bin = decltype(bin);
        queue->launch(is_oblivious ? add_oblivious_trees<Bin> : add_trees<Bin>,
                      row_blocks * (int64_t)forest.n_outputs, THREADS, 0, forest,
                      (const Bin *)bins.data, bins.n_rows, row_blocks, bases, scores);
    };
    bins.item_size == 1 ? launch(uint8_t()) : launch(uint16_t());
}

}  // namespace bonsai
