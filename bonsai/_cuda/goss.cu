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

__global__ void draw_and_scale(Goss goss, KeyedRows rows, const Selected *least, int n_outputs,
                               bool unit_hessians, double *gradients, double *hessians,
                               uint8_t *selection) {
    int64_t row = thread_index();
    if (row >= rows.n_rows) return;
    bool is_top = rows.keys[row] > least->key;
    if (rows.keys[row] == least->key) {
        int64_t n_above = rows.n_rows - least->reached, n_tied = least->reached - least->below;
        is_top = random_uniform(goss.tie_key, row) < (double)(goss.n_top - n_above) / (double)n_tied;
    }
    selection[row] = is_top || random_uniform(goss.row_key, row) < goss.other_rate;
    double factor = is_top ? 1.0 : goss.other_factor;
    for (int64_t at = row; at < n_outputs * rows.n_rows; at += rows.n_rows) {
        gradients[at] *= factor;
        hessians[at] = unit_hessians ? factor : hessians[at] * factor;
    }
}

}  // namespace

void sample_by_gradient(Fit *fit, Goss goss) {
    OnDevice current(fit->queue.device);
    Queue &queue = fit->queue;
    int64_t n = fit->bins.n_rows, blocks = divide_up(n, THREADS);
    int n_outputs = fit->problem.n_outputs;
    KeyedRows rows = {fit->idle_keys(), nullptr, nullptr, n, 1};
    Selected *least = queue.zeros<Selected>(1);
    queue.launch(list_sizes, blocks, THREADS, 0, fit->gradients, n_outputs, fit->integers, rows);
    select_ranks(queue, rows, n - goss.n_top + 1, 0.0, least);
    queue.launch(draw_and_scale, blocks, THREADS, 0, goss, rows, least, n_outputs, fit->unit_hessians,
                 fit->gradients, fit->hessians, fit->selection);
    fit->unit_hessians = false, fit->selects = true;
}

}  // namespace bonsai
