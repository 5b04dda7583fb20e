/* Summing categorical features by category, and taking the ranks that the host gives them. */
#include "block.cuh"

namespace bonsai {
namespace {

/* A block's rows, if each is under SMALL, cannot overflow a 32-bit sum. */
constexpr int SUMMED_ROWS = 2048, SMALL = 1 << 20, SHARED_CATEGORIES = 1024;
constexpr int SUMMING_THREADS = 512;

__global__ void sum_by_category(Bins bins, const int *features, int n_features,
                                RowGradients row_gradients, const uint8_t *selection,
                                Opening *opening) {
    __shared__ int32_t cells[2 * SHARED_CATEGORIES];
    int feature = features[blockIdx.x % n_features];
    int n_cells = 2 * min(bins.count[feature], SHARED_CATEGORIES);
    int64_t *sums = opening->by_category() + 2 * bins.first_rank[feature];
    row_gradients.g_unit = power_of_two(opening->scales[0].shift);
    row_gradients.h_unit = power_of_two(opening->scales[1].shift);
    for (int i = threadIdx.x; i < n_cells; i += SUMMING_THREADS) cells[i] = 0;
    __syncthreads();
    int64_t first = blockIdx.x / n_features * (int64_t)SUMMED_ROWS;
    int64_t end = min(first + SUMMED_ROWS, bins.n_rows);
    for (int64_t row = first + threadIdx.x; row < end; row += SUMMING_THREADS) {
        bool is_selected = !selection || selection[row];
        Sums value = row_gradients.rounded(row);
        int at = 2 * bins.at(feature, row);
        if (!is_selected) continue;
        if (at < n_cells && llabs(value.g) < SMALL && value.h < SMALL) {
            atomicAdd(&cells[at], (int32_t)value.g), atomicAdd(&cells[at + 1], (int32_t)value.h);
        } else {
            add_atomically(&sums[at], value.g), add_atomically(&sums[at + 1], value.h);
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < n_cells; i += SUMMING_THREADS) {
        if (cells[i]) add_atomically(&sums[i], cells[i]);
    }
}

}  // namespace

/* A pass of its own is quicker than bringing the root's whole histogram to the host and back. */
void launch_category_sums(Fit *fit) {
    fit->queue.launch(sum_by_category, divide_up(fit->bins.n_rows, SUMMED_ROWS) * fit->n_categorical,
                      SUMMING_THREADS, 0, fit->bins, fit->categorical, fit->n_categorical,
                      fit->row_gradients, fit->selected(), fit->opening);
}

void sum_categories(Fit *fit, Sums *sums) {
    const int64_t *found = fit->root_sums.data() + 3;
    for (int64_t i = 0; i < fit->first_category.back(); i++) sums[i] = {found[2 * i], found[2 * i + 1], 0};
}

void order_categories(Fit *fit, const uint16_t *ranks) {
    OnDevice current(fit->queue.device);
    fit->queue.put(fit->bins.ranks, ranks, fit->first_category.back() * sizeof(uint16_t));
}

}  // namespace bonsai
