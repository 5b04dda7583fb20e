/* Summing categorical features by level, and writing the levels' ranks where their bins are read. */
#include "block.cuh"

namespace bonsai {
namespace {

/* A block's rows, if each is under SMALL, cannot overflow a 32-bit sum. */
constexpr int BLOCK_ROWS = 2048, SMALL = 1 << 20, SHARED_LEVELS = 1024;

struct Category {
    int feature, first_level;
    int64_t first_code;
};

__device__ int code_at(const Bins &bins, const Category &category, int64_t row) {
    int64_t index = category.first_code + row;
    return bins.two_bytes ? ((const uint16_t *)bins.codes)[index] : bins.codes[index];
}

__global__ void copy_codes(Bins bins, Category category) {
    int64_t row = thread_index();
    if (row >= bins.n_rows) return;
    int code = bins.at(category.feature, row);
    if (bins.two_bytes) {
        ((uint16_t *)bins.codes)[category.first_code + row] = code;
    } else {
        bins.codes[category.first_code + row] = code;
    }
}

/* `sums` has a gradient and a hessian for each level. */
__global__ void sum_by_level(Bins bins, const Category *categories, int n_categories,
                             Derived derived, const uint8_t *selection, int64_t *sums) {
    __shared__ int32_t cells[2 * SHARED_LEVELS];
    Category category = categories[blockIdx.x % n_categories];
    int n_cells = 2 * min(bins.count[category.feature], SHARED_LEVELS);
    sums += 2 * category.first_level;
    for (int i = threadIdx.x; i < n_cells; i += THREADS) cells[i] = 0;
    __syncthreads();
    int64_t first = blockIdx.x / n_categories * (int64_t)BLOCK_ROWS;
    for (int64_t row = first + threadIdx.x; row < min(first + BLOCK_ROWS, bins.n_rows); row += THREADS) {
        if (selection && !selection[row]) continue;
        Sums value = derived.rounded(row);
        int at = 2 * code_at(bins, category, row);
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

__global__ void write_ranks(Bins bins, const Category *categories, int n_categories,
                            const uint16_t *ranks) {
    int64_t row = thread_index();
    if (row >= bins.n_rows) return;
    for (int i = 0; i < n_categories; i++) {
        Category category = categories[i];
        int rank = ranks[category.first_level + code_at(bins, category, row)];
        bins.set(category.feature, row, rank);
        if (!bins.two_bytes) bins.rows[row * bins.n_panels * PANEL + category.feature] = rank;
    }
}

std::vector<Category> list_categories(const Fit *fit, bool of_tree) {
    std::vector<Category> categories;
    int64_t first_code = 0;
    for (int feature = 0; feature < fit->bins.n_features; feature++) {
        if (fit->first_level[feature] == fit->first_level[feature + 1]) continue;
        if (!of_tree || fit->features[feature]) {
            categories.push_back({feature, (int)fit->first_level[feature], first_code});
        }
        first_code += fit->bins.n_rows;
    }
    return categories;
}

}  // namespace

void keep_codes(Fit *fit) {
    for (Category category : list_categories(fit, false)) {
        fit->queue.launch(copy_codes, divide_up(fit->bins.n_rows, THREADS), THREADS, 0, fit->bins,
                          category);
    }
}

void sum_levels(Fit *fit, Sums *sums) {
    OnDevice current(fit->queue.device);
    std::vector<Category> categories = list_categories(fit, true);
    if (categories.empty()) return;
    int64_t n_levels = fit->first_level.back(), *found = fit->queue.zeros<int64_t>(2 * n_levels);
    fit->queue.launch(sum_by_level, divide_up(fit->bins.n_rows, BLOCK_ROWS) * categories.size(),
                      THREADS, 0, fit->bins, fit->queue.send(categories), (int)categories.size(),
                      fit->derived, fit->selects ? fit->selection : nullptr, found);
    const int64_t *pairs = fit->queue.fetch(found, 2 * n_levels);
    for (int64_t level = 0; level < n_levels; level++) {
        sums[level] = {pairs[2 * level], pairs[2 * level + 1], 0};
    }
}

void rank_rows(Fit *fit, const uint16_t *ranks) {
    OnDevice current(fit->queue.device);
    std::vector<Category> categories = list_categories(fit, true);
    if (categories.empty()) return;
    fit->queue.launch(write_ranks, divide_up(fit->bins.n_rows, THREADS), THREADS, 0, fit->bins,
                      fit->queue.send(categories), (int)categories.size(),
                      fit->queue.send(ranks, fit->first_level.back()));
}

}  // namespace bonsai
