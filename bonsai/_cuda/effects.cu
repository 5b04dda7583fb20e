/* The sums by category and fold that a column's effects are made of; see effects.py. */
#include "selection.cuh"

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

__device__ double term_of(const Term &term, int64_t row) {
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
        own = max(own, size_bits(term_of(term, row)));
    }
    raise_from_warp(size, own);
}

__global__ void add_terms(Term term, Cells cells, int exponent, int bits, int64_t *sums) {
    __shared__ Tally tally;
    tally.open();
    for (int64_t row = thread_index(); row < cells.n_rows; row += stride()) {
        double scaled = ldexp(ldexp(term_of(term, row), -exponent), bits);
        tally.add(sums, cells.of_rows[row], (int64_t)rint(scaled));
    }
    tally.close(sums);
}

__global__ void list_errors(const double *scores, const double *targets, KeyedRows rows) {
    int64_t row = thread_index();
    if (row >= rows.n_rows) return;
    double error = scores[row] - targets[row];
    rows.keys[row] = key_of(fabs(error)), rows.segments[row] = error != 0.0 ? 0 : -1;
}

__global__ void write_clipped(const double *scores, const double *targets, int64_t n_rows,
                              double multiple, const Selected *median, double *errors, double *ones) {
    int64_t row = thread_index();
    if (row >= n_rows) return;
    double limit = median->total ? multiple * value_of(median->key) : 0.0;
    errors[row] = clamp(scores[row] - targets[row], -limit, limit), ones[row] = 1.0;
}

}  // namespace

void clip_errors(Queue *queue, const double *scores, const double *targets, int64_t n_rows,
                 double multiple, double *errors, double *ones) {
    constexpr double PAST_HALF = 0.5 + 0x1p-40; /* which takes the higher of two middle values */
    OnDevice current(queue->device);
    int64_t blocks = divide_up(n_rows, THREADS);
    KeyedRows rows = {(uint64_t *)errors, (int32_t *)ones, nullptr, n_rows, 1};
    Selected *median = queue->zeros<Selected>(1);
    queue->launch(list_errors, blocks, THREADS, 0, scores, targets, rows);
    select_ranks(*queue, rows, 0, PAST_HALF, median);
    queue->launch(write_clipped, blocks, THREADS, 0, scores, targets, n_rows, multiple, median, errors, ones);
    queue->wait();
}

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
