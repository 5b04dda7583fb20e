/* Summing categorical features by category, and taking the ranks that the host gives them. */
#include "block.cuh"

namespace bonsai {
namespace {

/* A block's rows, if each is under SMALL, cannot overflow a 32-bit sum. */
constexpr int SUMMED_ROWS = 2048, SMALL = 1 << 20, SHARED_CATEGORIES = 1024;

/* `sums` has a gradient and a hessian for each category. */
__global__ void sum_by_category(Bins bins, const int *features, int n_features,
                                RowGradients row_gradients, const uint8_t *selection,
                                int64_t *sums) {
    __shared__ int32_t cells[2 * SHARED_CATEGORIES];
    int feature = features[blockIdx.x % n_features];
    int n_cells = 2 * min(bins.count[feature], SHARED_CATEGORIES);
    sums += 2 * bins.first_rank[feature];
    for (int i = threadIdx.x; i < n_cells; i += THREADS) cells[i] = 0;
    __syncthreads();
    int64_t first = blockIdx.x / n_features * (int64_t)SUMMED_ROWS;
    int64_t end = min(first + SUMMED_ROWS, bins.n_rows);
    for (int64_t row = first + threadIdx.x; row < end; row += THREADS) {
        if (selection && !selection[row]) continue;
        Sums value = row_gradients.rounded(row);
        int at = 2 * bins.at(feature, row);
        if (at < n_cells && llabs(value.g) < SMALL && value.h < SMALL) {
            atomicAdd(&cells[at], (int32_t)value.g), atomicAdd(&cells[at + 1], (int32_t)value.h);
        } else {
            add_atomically(&sums[at], value.g), add_atomically(&sums[at + 1], value.h);
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < n_cells; i += THREADS) {
        if (cells[i]) add_atomically(&sums[i], cells[i]);
    }
}

}  // namespace

/* A pass of its own is quicker than bringing the root's whole histogram to the host and back. */
void sum_categories(Fit *fit, Sums *sums) {
    OnDevice current(fit->queue.device);
    std::vector<int> features;
    for (int feature = 0; feature < fit->bins.n_features; feature++) {
        bool is_categorical = fit->first_category[feature] < fit->first_category[feature + 1];
        bool is_ranked = fit->features[feature] || fit->bins.is_sparse(); /* even if it is unusable */
        if (is_categorical && is_ranked) features.push_back(feature);
    }
    if (features.empty()) return;
    int64_t n_categories = fit->first_category.back();
    int64_t *on_device = fit->queue.zeros<int64_t>(2 * n_categories);
    fit->queue.launch(sum_by_category, divide_up(fit->bins.n_rows, SUMMED_ROWS) * features.size(),
                      THREADS, 0, fit->bins, fit->queue.send(features), (int)features.size(),
                      fit->row_gradients, fit->selected(), on_device);
    const int64_t *found = fit->queue.fetch(on_device, 2 * n_categories);
    for (int64_t i = 0; i < n_categories; i++) sums[i] = {found[2 * i], found[2 * i + 1], 0};
}

void order_categories(Fit *fit, const uint16_t *ranks) {
    OnDevice current(fit->queue.device);
    fit->queue.upload(fit->bins.ranks, ranks, fit->first_category.back() * sizeof(uint16_t));
}

}  // namespace bonsai
