/* The passes over all rows that precede a tree: derivatives, their census and their rounding. */
#include "block.cuh"

namespace bonsai {
namespace {

/* With these limits a block's counts fit 32 bits. */
constexpr int64_t CENSUS_ROWS = 1 << 13, SMALL_COPIES = 1 << 18;

__global__ void fill_rows(double *scores, int64_t n_rows, double value) {
    if (thread_index() < n_rows) scores[thread_index()] = value;
}

__global__ void derive(Loss loss, double parameter, const double *y, const double *scores,
                       double *g, double *h, int64_t n_rows) {
    int64_t row = thread_index();
    if (row >= n_rows) return;
    Derivatives d = row_derivatives(loss, parameter, y[row], scores[row]);
    g[row] = d.g;
    if (!has_unit_hessian(loss)) h[row] = d.h;
}

__global__ void derive_softmax(const double *labels, const double *scores, double *g, double *h,
                               int64_t n_rows, int n_classes) {
    int64_t row = thread_index();
    if (row >= n_rows) return;
    double largest = scores[row], total = 0.0;
    for (int k = 1; k < n_classes; k++) {
        if (scores[k * n_rows + row] > largest) largest = scores[k * n_rows + row];
    }
    for (int k = 0; k < n_classes; k++) {
        total += g[k * n_rows + row] = portable_exp(scores[k * n_rows + row] - largest);
    }
    for (int k = 0; k < n_classes; k++) {
        Derivatives d = softmax_derivatives(g[k * n_rows + row], total, labels[row] == k);
        g[k * n_rows + row] = d.g, h[k * n_rows + row] = d.h;
    }
}

__global__ void draw_rows(uint8_t *selection, int64_t n_rows, uint64_t key, double rate) {
    int64_t row = thread_index();
    if (row < n_rows) selection[row] = random_uniform(key, row) < rate;
}

__global__ void count_exponents(Derived source, int64_t n_rows, int64_t *census) {
    __shared__ uint32_t counts[2 * CENSUS_SIZE];
    for (int i = threadIdx.x; i < 2 * CENSUS_SIZE; i += blockDim.x) counts[i] = 0;
    __syncthreads();
    int64_t end = min(n_rows, (blockIdx.x + 1) * CENSUS_ROWS);
#pragma unroll 4
    for (int64_t row = blockIdx.x * CENSUS_ROWS + threadIdx.x; row < end; row += blockDim.x) {
        int g = biased_exponent(source.weighted(source.g, row));
        int h = biased_exponent(source.weighted(source.h, row)) + CENSUS_SIZE;
        if (!source.copies) {
            atomicAdd(&counts[g], 1), atomicAdd(&counts[h], 1);
        } else if (int64_t copies = source.copies[row]; copies < SMALL_COPIES) {
            atomicAdd(&counts[g], (uint32_t)copies), atomicAdd(&counts[h], (uint32_t)copies);
        } else {
            add_atomically(&census[g], copies), add_atomically(&census[h], copies);
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 2 * CENSUS_SIZE; i += blockDim.x) {
        if (counts[i]) add_atomically(&census[i], counts[i]);
    }
}

/* List the selected rows as the root's entries, and sum them. */
__global__ void round_rows(Derived source, int64_t n_rows, const uint8_t *selection,
                           Entries entries, uint64_t *cursor, Sums *total) {
    Sums sums = {0, 0, 0};
    for (int64_t tile = blockIdx.x * (int64_t)TILE; tile < n_rows; tile += gridDim.x * TILE) {
        unsigned chosen[TILE_ROUNDS];
        int count = 0;
#pragma unroll
        for (int round = 0; round < TILE_ROUNDS; round++) {
            int64_t row = tile + tile_offset(round);
            chosen[round] = __ballot_sync(ALL_LANES, row < n_rows && (!selection || selection[row]));
            count += __popc(chosen[round]);
        }
        int64_t next = selection ? claim(cursor, count) : tile + tile_offset(0) - lane_index();
        Sums values[TILE_ROUNDS];
#pragma unroll
        for (int round = 0; round < TILE_ROUNDS; round++) {
            values[round] = source.rounded(min(tile + tile_offset(round), n_rows - 1));
        }
#pragma unroll
        for (int round = 0; round < TILE_ROUNDS; round++) {
            if (chosen[round] >> lane_index() & 1) {
                Sums value = values[round];
                int64_t at = next + lanes_before(chosen[round]);
                bool fits = llabs(value.g) < OVERSIZED && (!entries.h || value.h < OVERSIZED);
                entries.row[at] = tile + tile_offset(round);
                entries.g[at] = fits ? value.g : OVERSIZED;
                if (entries.h) entries.h[at] = fits ? value.h : 0;
                sums = add_sums(sums, value);
            }
            next += __popc(chosen[round]);
        }
    }
    add_from_block(total, sums);
}

Derived derived_of(const Fit *fit, int output, double g_unit, double h_unit) {
    int64_t start = output * fit->bins.n_rows;
    return {fit->gradients + start, fit->unit_hessians ? nullptr : fit->hessians + start,
            fit->factors, fit->copies, g_unit, h_unit};
}

void choose_features(Fit *fit, const uint8_t *features) {
    fit->features.assign(features, features + fit->bins.n_features);
    fit->features.resize(fit->bins.n_panels * PANEL);
    fit->panels.clear();
    for (int panel = 0; panel < fit->bins.n_panels; panel++) {
        auto first = fit->features.begin() + panel * PANEL;
        if (std::count(first, first + PANEL, 0) < PANEL) fit->panels.push_back(panel);
    }
}

}  // namespace

void set_targets(Fit *fit, const double *targets, int n_targets) {
    OnDevice current(fit->problem.device);
    size_t size = n_targets * fit->bins.n_rows * sizeof(double);
    fit->target_memory = allocate_device(size);
    fit->targets = (double *)fit->target_memory.get(), fit->n_targets = n_targets;
    fit->queue.upload(fit->targets, targets, size);
    fit->queue.wait();
}

void fill_scores(Fit *fit, const double *by_output) {
    OnDevice current(fit->problem.device);
    int64_t n = fit->bins.n_rows;
    for (int k = 0; k < fit->problem.n_outputs; k++) {
        fit->queue.launch(fill_rows, divide_up(n, THREADS), THREADS, 0, fit->scores + k * n, n,
                          by_output[k]);
    }
}

void compute_gradients(Fit *fit, Loss loss, const double *parameters) {
    OnDevice current(fit->problem.device);
    int64_t n = fit->bins.n_rows, blocks = divide_up(n, THREADS);
    fit->unit_hessians = has_unit_hessian(loss);
    if (loss == SOFTMAX) {
        fit->queue.launch(derive_softmax, blocks, THREADS, 0, fit->targets, fit->scores,
                          fit->gradients, fit->hessians, n, fit->problem.n_outputs);
        return;
    }
    for (int k = 0; k < fit->problem.n_outputs; k++) {
        fit->queue.launch(derive, blocks, THREADS, 0, loss, parameters[k],
                          fit->targets + k % fit->n_targets * n, fit->scores + k * n,
                          fit->gradients + k * n, fit->hessians + k * n, n);
    }
}

void sample_rows(Fit *fit, uint64_t key, double rate) {
    OnDevice current(fit->problem.device);
    int64_t n = fit->bins.n_rows;
    fit->queue.launch(draw_rows, divide_up(n, THREADS), THREADS, 0, fit->selection, n, key, rate);
    fit->selects = true;
}

void take_census(Fit *fit, int output, int64_t *g, int64_t *h) {
    OnDevice current(fit->problem.device);
    int64_t n = fit->bins.n_rows, *census = fit->queue.zeros<int64_t>(2 * CENSUS_SIZE);
    fit->queue.launch(count_exponents, divide_up(n, CENSUS_ROWS), 1024, 0,
                      derived_of(fit, output, 0.0, 0.0), n, census);
    const int64_t *counts = fit->queue.fetch(census, 2 * CENSUS_SIZE);
    std::copy_n(counts, CENSUS_SIZE, g);
    std::copy_n(counts + CENSUS_SIZE, CENSUS_SIZE, h);
}

Sums begin_tree(Fit *fit, int output, Scale g, Scale h, const uint8_t *features) {
    OnDevice current(fit->problem.device);
    fit->derived = derived_of(fit, output, power_of_two(g.shift), power_of_two(h.shift));
    bool same_hessian = fit->unit_hessians && !fit->integers;
    fit->row_hess = same_hessian ? round_hessian(1.0, fit->derived.h_unit) : 0;
    for (int side = 0; side < 2; side++) {
        fit->entries[side] = fit->storage[side];
        if (same_hessian) fit->entries[side].h = nullptr;
    }

    int64_t n = fit->bins.n_rows;
    Sums *total = fit->queue.zeros<Sums>(1);
    fit->queue.launch(round_rows, std::min<int64_t>(divide_up(n, TILE), 16 * fit->n_processors),
                      THREADS, 0, fit->derived, n, fit->selects ? fit->selection : nullptr,
                      fit->entries[0], fit->queue.zeros<uint64_t>(1), total);
    choose_features(fit, features);
    Sums root = *fit->queue.fetch(total, 1);
    fit->runs.assign(1, Run{0, (uint32_t)root.n, 0});
    return root;
}

}  // namespace bonsai
