/* The sums by category and fold that a column's effects are made of; see effects.py. */
#include "tally.cuh"

namespace bonsai {
namespace {

__device__ int64_t code_at(const Codes &codes, int64_t row) {
    if (codes.size == 8) return ((const int64_t *)codes.data)[row];
    int64_t code = codes.size == 1   ? ((const uint8_t *)codes.data)[row]
                   : codes.size == 2 ? ((const uint16_t *)codes.data)[row]
                                     : ((const uint32_t *)codes.data)[row];
    return codes.is_signed && code >> (8 * codes.size - 1) ? -1 : code;
}

__global__ void deal_rows(Codes codes, uint64_t key, Cells cells, int64_t *counts) {
    __shared__ Tally tally;
    tally.open();
    for (int64_t row = thread_index(); row < cells.n_rows; row += stride()) {
        int64_t code = code_at(codes, row);
        int category = codes.categories[code < 0 ? codes.n_codes - 1 : code];
        cells.of_rows[row] = category * cells.n_folds + (int)(cells.n_folds * random_uniform(key, row));
        tally.add(counts, category, 1);
    }
    tally.close(counts);
}

__device__ double value_of(const Term &term, int64_t row) {
    double weight = term.weights ? term.weights[row] : 1.0;
    double value = ldexp(term.hessians[row] * weight, -term.h_exponent);
    if (!term.is_hessian) {
        value = ldexp(-(term.gradients[row] * weight), -term.g_exponent) - value * term.slope;
    }
    for (int i = 0; i < term.power; i++) value *= term.by_bin[term.bins[row]];
    return term.is_squared ? value * value : value;
}

__global__ void find_size(Term term, int64_t n_rows, uint64_t *size) {
    uint64_t own = 0;
    for (int64_t row = thread_index(); row < n_rows; row += stride()) {
        own = max(own, size_bits(value_of(term, row)));
    }
    raise_from_warp(size, own);
}

__global__ void add_terms(Term term, Cells cells, int exponent, int bits, int64_t *sums) {
    __shared__ Tally tally;
    tally.open();
    for (int64_t row = thread_index(); row < cells.n_rows; row += stride()) {
        double scaled = ldexp(ldexp(value_of(term, row), -exponent), bits);
        tally.add(sums, cells.of_rows[row], (int64_t)rint(scaled));
    }
    tally.close(sums);
}

}  // namespace

void deal_cells(Queue *queue, Codes codes, uint64_t key, Cells cells, int64_t *counts) {
    OnDevice current(queue->device);
    codes.categories = queue->send(codes.categories, codes.n_codes);
    int64_t *found = queue->zeros<int64_t>(cells.n_categories);
    queue->launch(deal_rows, striding_blocks(cells.n_rows), THREADS, 0, codes, key, cells, found);
    queue->fetch_into(counts, found, cells.n_categories);
}

double largest_term(Queue *queue, Term term, int64_t n_rows) {
    OnDevice current(queue->device);
    uint64_t *size = queue->zeros<uint64_t>(1);
    queue->launch(find_size, striding_blocks(n_rows), THREADS, 0, term, n_rows, size);
    return from_bits(*queue->fetch(size, 1));
}

void sum_terms(Queue *queue, Term term, Cells cells, int exponent, int bits, int64_t *sums) {
    OnDevice current(queue->device);
    int64_t size = cells.n_categories * cells.n_folds, *found = queue->zeros<int64_t>(size);
    queue->launch(add_terms, striding_blocks(cells.n_rows), THREADS, 0, term, cells, exponent, bits,
                  found);
    queue->fetch_into(sums, found, size);
}

}  // namespace bonsai
