/* The passes over all outputs that a shared tree needs; see vector_leaves.pyx.
 *
 * Sums, sizes and units are arrays of the gradients' for every output, then the hessians'. */
#include "tally.cuh"

namespace bonsai {
namespace {

/* Each output has `blocks` consecutive blocks, which take its rows in strides. */
struct Outputs {
    RowGradients first;
    const double *units; /* may be null */
    int64_t n_rows;
    int n_outputs, blocks;

    __device__ int output() const { return blockIdx.x / blocks; }
    __device__ int64_t first_row() const { return blockIdx.x % blocks * THREADS + threadIdx.x; }
    __device__ int64_t step() const { return blocks * THREADS; }

    __device__ RowGradients own() const {
        RowGradients source = first;
        source.g += output() * n_rows;
        if (source.h) source.h += output() * n_rows;
        if (units) source.g_unit = units[output()], source.h_unit = units[n_outputs + output()];
        return source;
    }
};

__global__ void find_sizes(Outputs outputs, uint64_t *sizes) {
    RowGradients source = outputs.own();
    uint64_t g = 0, h = 0;
#pragma unroll 4
    for (int64_t row = outputs.first_row(); row < outputs.n_rows; row += outputs.step()) {
        g = max(g, size_bits(source.weighted(source.g, row)));
        h = max(h, size_bits(source.weighted(source.h, row)));
    }
    raise_from_warp(&sizes[outputs.output()], g);
    raise_from_warp(&sizes[outputs.n_outputs + outputs.output()], h);
}

__global__ void add_moments(Outputs outputs, int64_t *sums) {
    RowGradients source = outputs.own();
    int64_t squares = 0, hessians = 0;
#pragma unroll 4
    for (int64_t row = outputs.first_row(); row < outputs.n_rows; row += outputs.step()) {
        int64_t times = source.copies ? source.copies[row] : 1;
        double g = source.weighted(source.g, row) * source.g_unit;
        squares += times * round_gradient(g, g);
        hessians += times * round_gradient(source.weighted(source.h, row), source.h_unit);
    }
    add_from_block(&sums[outputs.output()], squares);
    add_from_block(&sums[outputs.n_outputs + outputs.output()], hessians);
}

__global__ void project(Outputs outputs, const double *direction, double *sketch) {
    int64_t row = thread_index(), n = outputs.n_rows;
    if (row >= n) return;
    double g = 0.0, h = 0.0;
#pragma unroll 4
    for (int k = 0; k < outputs.n_outputs; k++) {
        g += direction[k] * outputs.first.g[k * n + row];
        h += direction[k] * direction[k] * (outputs.first.h ? outputs.first.h[k * n + row] : 1.0);
    }
    sketch[row] = g, sketch[n + row] = h;
}

/* `sums` has shape (n_outputs, 2, n_leaves). */
__global__ void add_by_leaf(Outputs outputs, const int32_t *leaves, const uint8_t *selection,
                            int n_leaves, int64_t *sums) {
    __shared__ Tally tally;
    RowGradients source = outputs.own();
    sums += 2 * outputs.output() * (int64_t)n_leaves;
    tally.open();
    for (int64_t row = outputs.first_row(); row < outputs.n_rows; row += outputs.step()) {
        Sums value = source.rounded(row);
        int leaf = leaves[row];
        if (selection && !selection[row]) continue;
        tally.add(sums, leaf, value.g);
        tally.add(sums, n_leaves + leaf, value.h);
    }
    tally.close(sums);
}

__global__ void add_vectors(Bins bins, const Step *tree, const double *values, int n_outputs,
                            int64_t n_leaves, double *scores) {
    int64_t row = thread_index();
    if (row >= bins.n_rows) return;
    int leaf = leaf_of(bins, tree, row);
#pragma unroll 4
    for (int k = 0; k < n_outputs; k++) scores[k * bins.n_rows + row] += values[k * n_leaves + leaf];
}

Outputs describe(Fit *fit, const double *units) {
    int n_outputs = fit->problem.n_outputs;
    int64_t n = fit->bins.n_rows;
    int blocks = std::min(striding_blocks(n), divide_up(16 * fit->n_processors, n_outputs));
    return {fit->derivatives_of(0), units ? fit->queue.send(units, 2 * n_outputs) : nullptr, n,
            n_outputs, blocks};
}

int64_t all_blocks(const Outputs &outputs) { return outputs.blocks * (int64_t)outputs.n_outputs; }

}  // namespace

void largest_sizes(Fit *fit, double *sizes) {
    OnDevice current(fit->queue.device);
    Outputs outputs = describe(fit, nullptr);
    double *found = fit->queue.zeros<double>(2 * outputs.n_outputs);
    fit->queue.launch(find_sizes, all_blocks(outputs), THREADS, 0, outputs, (uint64_t *)found);
    fit->queue.fetch_into(sizes, found, 2 * outputs.n_outputs);
}

void sum_moments(Fit *fit, const double *units, int64_t *sums) {
    OnDevice current(fit->queue.device);
    Outputs outputs = describe(fit, units);
    int64_t *found = fit->queue.zeros<int64_t>(2 * outputs.n_outputs);
    fit->queue.launch(add_moments, all_blocks(outputs), THREADS, 0, outputs, found);
    fit->queue.fetch_into(sums, found, 2 * outputs.n_outputs);
}

void set_sketch(Fit *fit, const double *direction) {
    OnDevice current(fit->queue.device);
    Outputs outputs = describe(fit, nullptr);
    fit->queue.launch(project, divide_up(outputs.n_rows, THREADS), THREADS, 0, outputs,
                      fit->queue.send(direction, outputs.n_outputs), fit->sketch);
}

void sum_by_leaf(Fit *fit, const double *units, int n_leaves, int64_t *sums) {
    OnDevice current(fit->queue.device);
    Outputs outputs = describe(fit, units);
    int64_t size = 2 * outputs.n_outputs * (int64_t)n_leaves;
    int64_t *found = fit->queue.zeros<int64_t>(size);
    fit->queue.launch(add_by_leaf, all_blocks(outputs), THREADS, 0, outputs, list_leaves(fit),
                      fit->selected(), n_leaves, found);
    fit->queue.fetch_into(sums, found, size);
}

void add_leaf_vectors(Fit *fit, const double *values, int n_leaves) {
    OnDevice current(fit->queue.device);
    Queue &queue = fit->queue;
    int n_outputs = fit->problem.n_outputs;
    queue.launch(add_vectors, divide_up(fit->bins.n_rows, THREADS), THREADS, 0, fit->bins,
                 queue.send(fit->tree), queue.send(values, n_outputs * (size_t)n_leaves), n_outputs,
                 n_leaves, fit->scores);
}

}  // namespace bonsai
