/* Gradient-based one-side sampling, which selects the rows that sampling.py would. */
#include "selection.cuh"

namespace bonsai {
namespace {

__global__ void list_sizes(const double *gradients, int n_outputs, const int64_t *weights,
                           KeyedRows rows) {
    int64_t row = thread_index();
    if (row >= rows.n_rows) return;
    double size = 0.0;
    for (int k = 0; k < n_outputs; k++) size += fabs(gradients[k * rows.n_rows + row]);
    rows.keys[row] = key_of(weights ? size * (double)weights[row] : size);
}

/* The keys must be zero, which is below that of any size. */
__global__ void list_query_sizes(const double *gradients, const double *weights, int64_t n_rows,
                                 const int32_t *queries, uint64_t *keys) {
    int64_t row = thread_index();
    if (row >= n_rows) return;
    double size = fabs(gradients[row]);
    raise_atomically(&keys[queries[row]], key_of(weights ? size * weights[row] : size));
}

/* What is `drawn` are the rows, or else their `queries`. */
__global__ void draw_and_scale(Goss goss, KeyedRows drawn, const Selected *least, int64_t n_rows,
                               const int32_t *queries, int n_outputs, bool unit_hessians,
                               double *gradients, double *hessians, uint8_t *selection) {
    int64_t row = thread_index();
    if (row >= n_rows) return;
    int64_t own = queries ? queries[row] : row;
    bool is_top = drawn.keys[own] > least->key;
    if (drawn.keys[own] == least->key) {
        int64_t n_above = drawn.n_rows - least->reached, n_tied = least->reached - least->below;
        is_top = random_uniform(goss.tie_key, own) < (double)(goss.n_top - n_above) / (double)n_tied;
    }
    selection[row] = is_top || random_uniform(goss.row_key, own) < goss.other_rate;
    double factor = is_top ? 1.0 : goss.other_factor;
    for (int64_t at = row; at < n_outputs * n_rows; at += n_rows) {
        gradients[at] *= factor;
        hessians[at] = unit_hessians ? factor : hessians[at] * factor;
    }
}

void sample_by_key(Fit *fit, Goss goss, KeyedRows drawn, const int32_t *queries) {
    Queue &queue = fit->queue;
    int64_t n = fit->bins.n_rows;
    Selected *least = queue.zeros<Selected>(1);
    select_ranks(queue, drawn, drawn.n_rows - goss.n_top + 1, 0.0, least);
    queue.launch(draw_and_scale, divide_up(n, THREADS), THREADS, 0, goss, drawn, least, n, queries,
                 fit->problem.n_outputs, fit->unit_hessians, fit->gradients, fit->hessians,
                 fit->selection);
    fit->unit_hessians = false, fit->selects = true;
}

}  // namespace

void sample_by_gradient(Fit *fit, Goss goss) {
    OnDevice current(fit->queue.device);
    KeyedRows rows = {fit->idle_keys(), nullptr, nullptr, fit->bins.n_rows, 1};
    fit->queue.launch(list_sizes, divide_up(rows.n_rows, THREADS), THREADS, 0, fit->gradients,
                      fit->problem.n_outputs, fit->integers, rows);
    sample_by_key(fit, goss, rows, nullptr);
}

void sample_queries_by_gradient(Fit *fit, Goss goss, const int32_t *queries, int64_t n_queries,
                                const double *weights) {
    OnDevice current(fit->queue.device);
    int64_t n = fit->bins.n_rows;
    KeyedRows drawn = {fit->idle_keys(), nullptr, nullptr, n_queries, 1};
    fit->queue.clear(drawn.keys, n_queries * sizeof(uint64_t));
    fit->queue.launch(list_query_sizes, divide_up(n, THREADS), THREADS, 0, fit->gradients, weights, n,
                      queries, drawn.keys);
    sample_by_key(fit, goss, drawn, queries);
}

}  // namespace bonsai
