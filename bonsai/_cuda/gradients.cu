/* The passes over all rows that precede a tree: derivatives, their exponents and their rounding. */
#include "block.cuh"

namespace bonsai {
namespace {

/* With these limits a block's counts fit 32 bits. */
constexpr int64_t COUNTED_ROWS = 1 << 13, SMALL_COPIES = 1 << 18;

__global__ void fill_rows(double *scores, int64_t n_rows, double value) {
    if (thread_index() < n_rows) scores[thread_index()] = value;
}

__global__ void add_scaled(double *scores, int64_t n, const double *values, double factor) {
    if (thread_index() < n) scores[thread_index()] += factor * values[thread_index()];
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
    double largest = largest_of(scores + row, n_rows, n_classes), total = 0.0;
    for (int k = 0; k < n_classes; k++) {
        total += g[k * n_rows + row] = portable_exp(scores[k * n_rows + row] - largest);
    }
    for (int k = 0; k < n_classes; k++) {
        Derivatives d = softmax_derivatives(g[k * n_rows + row], total, labels[row] == k);
        g[k * n_rows + row] = d.g, h[k * n_rows + row] = d.h;
    }
}

__global__ void draw_rows(uint8_t *selection, const uint8_t *shown, int64_t n_rows, int64_t position,
                          uint64_t key, double rate) {
    int64_t row = thread_index();
    if (row < n_rows) selection[row] = (!shown || shown[row]) && random_uniform(key, position + row) < rate;
}

__global__ void count_rows(RowGradients source, int64_t n_rows, int64_t *exponents) {
    __shared__ uint32_t counts[2 * N_EXPONENTS];
    for (int i = threadIdx.x; i < 2 * N_EXPONENTS; i += blockDim.x) counts[i] = 0;
    __syncthreads();
    int64_t end = min(n_rows, (blockIdx.x + 1) * COUNTED_ROWS);
#pragma unroll 4
    for (int64_t row = blockIdx.x * COUNTED_ROWS + threadIdx.x; row < end; row += blockDim.x) {
        int g = biased_exponent(source.weighted(source.g, row));
        int h = biased_exponent(source.weighted(source.h, row)) + N_EXPONENTS;
        if (!source.copies) {
            atomicAdd(&counts[g], 1), atomicAdd(&counts[h], 1);
        } else if (int64_t copies = source.copies[row]; copies < SMALL_COPIES) {
            atomicAdd(&counts[g], (uint32_t)copies), atomicAdd(&counts[h], (uint32_t)copies);
        } else {
            add_atomically(&exponents[g], copies), add_atomically(&exponents[h], copies);
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < 2 * N_EXPONENTS; i += blockDim.x) {
        if (counts[i]) add_atomically(&exponents[i], counts[i]);
    }
}

/* The host hears how many exponents occur, and then a record for each. */
struct Occurrence {
    uint32_t exponent, low, high;
};
constexpr int EXPONENT_WORDS = 1 + 3 * N_EXPONENTS;

/* Block 0 chooses the gradients' scale and block 1 the hessians', as the host will. They pass on
 * their exponents, and clear the opening's sums. */
__global__ void choose_scales(Opening *opening, int64_t n_categories, Reply reply) {
    __shared__ int64_t exponents[N_EXPONENTS], rows;
    __shared__ int highest, n_occurring;
    if (threadIdx.x == 0) rows = highest = n_occurring = 0;
    __syncthreads();
    reply = reply.after<uint32_t>(blockIdx.x * EXPONENT_WORDS);
    for (int e = threadIdx.x; e < N_EXPONENTS; e += blockDim.x) {
        int64_t count = exponents[e] = opening->exponents[blockIdx.x][e];
        if (!count) continue;
        opening->exponents[blockIdx.x][e] = 0;
        add_in_shared(&rows, count);
        atomicMax(&highest, min(e, N_EXPONENTS - 2));
        Reply own = reply.after<Occurrence>(atomicAdd(&n_occurring, 1));
        own.put(1, e), own.put(2, count), own.put(3, count >> 32);
    }
    for (int64_t i = thread_index(); i < 2 * n_categories; i += 2 * blockDim.x) opening->by_category()[i] = 0;
    if (thread_index() == 0) opening->cursor = 0, opening->total = {0, 0, 0};
    __syncthreads();
    if (threadIdx.x) return;
    reply.put(0, n_occurring);
    opening->scales[blockIdx.x] = blockIdx.x ? hessian_scale(exponents, rows, highest)
                                             : gradient_scale(exponents, rows, highest);
}

void hear_exponents(Queue &queue, Reply reply, int64_t *exponents) {
    uint32_t n;
    Occurrence heard[N_EXPONENTS];
    queue.hear(reply, &n, 1);
    queue.hear(reply.after<uint32_t>(1), heard, n);
    std::fill_n(exponents, N_EXPONENTS, 0);
    for (uint32_t i = 0; i < n; i++) exponents[heard[i].exponent] = (int64_t)heard[i].high << 32 | heard[i].low;
}

/* List the selected rows as the root's entries, and sum them. */
__global__ void round_rows(RowGradients source, int64_t n_rows, const uint8_t *selection,
                           Entries entries, Opening *opening) {
    source.g_unit = power_of_two(opening->scales[0].shift);
    source.h_unit = power_of_two(opening->scales[1].shift);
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
        int64_t next = selection ? claim(&opening->cursor, count) : tile + tile_offset(0) - lane_index();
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
    add_from_block(&opening->total, sums);
}

void choose_features(Fit *fit, const uint8_t *features) {
    fit->features.assign(features, features + fit->bins.n_features);
    fit->features.resize(fit->bins.n_panels * PANEL);
    for (size_t i = 0; i < fit->usable.size(); i++) fit->features[i] &= fit->usable[i];
    if (fit->bins.is_sparse()) list_features(fit);
    fit->panels.clear();
    for (int panel = 0; panel < fit->bins.n_panels; panel++) {
        auto first = fit->features.begin() + panel * PANEL;
        if (std::count(first, first + PANEL, 0) < PANEL) fit->panels.push_back(panel);
    }
    if (!fit->problem.shares_rows) return;
    fit->first_cell.assign(1, 0);
    for (size_t i = 0; i < fit->features.size(); i++) {
        fit->first_cell.push_back(fit->first_cell.back() + (fit->features[i] ? fit->n_bins[i] : 0));
    }
}

void launch_rounding(Fit *fit) {
    int64_t n = fit->bins.n_rows;
    fit->queue.launch(round_rows, std::min<int64_t>(divide_up(n, TILE), 16 * fit->n_processors),
                      THREADS, 0, fit->row_gradients, n, fit->selected(), fit->entries[0], fit->opening);
    launch_category_sums(fit);
}

}  // namespace

void set_targets(Fit *fit, const double *on_device, int n_targets) {
    fit->targets = on_device, fit->n_targets = n_targets;
}

void fill_scores(Fit *fit, const double *by_output) {
    OnDevice current(fit->queue.device);
    int64_t n = fit->bins.n_rows;
    for (int k = 0; k < fit->problem.n_outputs; k++) {
        fit->queue.launch(fill_rows, divide_up(n, THREADS), THREADS, 0, fit->scores + k * n, n,
                          by_output[k]);
    }
}

void compute_gradients(Fit *fit, Loss loss, const double *parameters) {
    OnDevice current(fit->queue.device);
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

void write_unit_hessians(Fit *fit) {
    if (!fit->unit_hessians) return;
    OnDevice current(fit->queue.device);
    int64_t n = fit->bins.n_rows * fit->problem.n_outputs;
    fit->queue.launch(fill_rows, divide_up(n, THREADS), THREADS, 0, fit->hessians, n, 1.0);
}

void add_multiple(Fit *fit, const double *on_device, double factor) {
    OnDevice current(fit->queue.device);
    int64_t n = fit->bins.n_rows * fit->problem.n_outputs;
    fit->queue.launch(add_scaled, divide_up(n, THREADS), THREADS, 0, fit->scores, n, on_device, factor);
}

void sample_rows(Fit *fit, uint64_t key, double rate, int64_t first_row, int64_t n,
                 int64_t position) {
    OnDevice current(fit->queue.device);
    fit->queue.launch(draw_rows, divide_up(n, THREADS), THREADS, 0, fit->selection + first_row,
                      fit->hides ? fit->shown + first_row : nullptr, n, position, key, rate);
    fit->selects = true;
}

/* If these are all the rows, they decide the scale. They are then rounded and summed straight
 * after, while the host reads their exponents, so that a tree opens with one round trip. */
void count_exponents(Fit *fit, int output, int64_t *g, int64_t *h) {
    OnDevice current(fit->queue.device);
    Queue &queue = fit->queue;
    int64_t n = fit->bins.n_rows;
    fit->knows_leaves = false;
    fit->row_gradients = fit->derivatives_of(output);
    if (fit->sketch) fit->row_gradients.g = fit->sketch, fit->row_gradients.h = fit->sketch + n;
    for (int side = 0; side < 2; side++) {
        fit->entries[side] = fit->storage[side];
        if (!fit->row_gradients.h && !fit->integers) fit->entries[side].h = nullptr;
    }
    Reply reply = queue.reply(2 * EXPONENT_WORDS * sizeof(uint32_t));
    queue.launch(count_rows, divide_up(n, COUNTED_ROWS), 1024, 0, fit->row_gradients, n,
                 (int64_t *)fit->opening);
    queue.launch(choose_scales, 2, 1024, 0, fit->opening, fit->first_category.back(), reply);
    if (!fit->problem.shares_rows) launch_rounding(fit);
    hear_exponents(queue, reply, g);
    hear_exponents(queue, reply.after<uint32_t>(EXPONENT_WORDS), h);
}

Sums begin_tree(Fit *fit, Scale g, Scale h, const uint8_t *features) {
    OnDevice current(fit->queue.device);
    if (fit->problem.shares_rows) {
        Scale scales[2] = {g, h};
        fit->queue.upload(fit->opening->scales, scales, sizeof scales);
        launch_rounding(fit);
    }
    fit->row_gradients.g_unit = power_of_two(g.shift);
    fit->row_gradients.h_unit = power_of_two(h.shift);
    fit->row_hess = fit->entries[0].h ? 0 : round_hessian(1.0, fit->row_gradients.h_unit);
    choose_features(fit, features);
    std::vector<int64_t> &sums = fit->root_sums;
    sums.resize(3 + 2 * fit->first_category.back());
    fit->queue.download(sums.data(), &fit->opening->total, sums.size() * sizeof(int64_t));
    fit->runs.assign(1, Run{0, (uint32_t)sums[2], 0});
    return {sums[0], sums[1], sums[2]};
}

}  // namespace bonsai
