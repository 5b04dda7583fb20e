/* The steps of cox.h, a kernel for each. */
#include "block.cuh"

namespace bonsai {
namespace {

constexpr int STAGED_SPANS = 2048;

__global__ void set_hazards(RiskSets sets, const double *scores) {
    if (thread_index() < sets.n_rows) set_hazard(&sets, scores, thread_index());
}

__global__ void sum_spans(RiskSets sets, bool of_bases) {
    if (thread_index() >= cox_spans(sets.n_rows)) return;
    of_bases ? sum_bases(&sets, thread_index()) : sum_risks(&sets, thread_index());
}

/* One thread must add them up in order, so the block brings them to it. */
__global__ void start_all_spans(double *starts, int64_t n, bool is_downwards) {
    __shared__ double staged[STAGED_SPANS];
    double total = 0.0;
    for (int64_t done = 0; done < n; done += STAGED_SPANS) {
        int size = min(n - done, (int64_t)STAGED_SPANS);
        double *own = starts + (is_downwards ? n - done - size : done);
        for (int i = threadIdx.x; i < size; i += THREADS) staged[i] = own[i];
        __syncthreads();
        if (threadIdx.x == 0) total = start_spans(staged, size, is_downwards, total);
        __syncthreads();
        for (int i = threadIdx.x; i < size; i += THREADS) own[i] = staged[i];
    }
}

__global__ void set_bases(RiskSets sets) {
    if (thread_index() < sets.n_rows) set_base(&sets, thread_index());
}

__global__ void set_derivatives(RiskSets sets, double *g, double *h) {
    if (thread_index() < sets.n_rows) set_cox_derivatives(&sets, thread_index(), g, h);
}

__global__ void set_losses(RiskSets sets, const double *scores, double *losses) {
    if (thread_index() < sets.n_rows) set_cox_loss(&sets, scores, thread_index(), losses);
}

void take_running_sums(Queue *queue, const RiskSets &sets, bool of_bases) {
    int64_t n_spans = cox_spans(sets.n_rows);
    queue->launch(sum_spans, divide_up(n_spans, 32), 32, 0, sets, of_bases);
    queue->launch(start_all_spans, 1, THREADS, 0, of_bases ? sets.base_starts : sets.risk_starts,
                  n_spans, of_bases);
}

void sum_risk_sets(Queue *queue, RiskSets *sets, const double *scores) {
    int64_t n = sets->n_rows;
    queue->borrow([&](Arena &arena) {
        for (double **own : {&sets->hazards, &sets->risks, &sets->bases}) arena.place(*own, n);
        for (double **own : {&sets->risk_starts, &sets->base_starts}) arena.place(*own, cox_spans(n));
    });
    queue->launch(set_hazards, divide_up(n, THREADS), THREADS, 0, *sets, scores);
    take_running_sums(queue, *sets, false);
}

}  // namespace

void derive_cox(Queue *queue, RiskSets sets, const double *scores, double *g, double *h) {
    OnDevice current(queue->device);
    int64_t blocks = divide_up(sets.n_rows, THREADS);
    sum_risk_sets(queue, &sets, scores);
    queue->launch(set_bases, blocks, THREADS, 0, sets);
    take_running_sums(queue, sets, true);
    queue->launch(set_derivatives, blocks, THREADS, 0, sets, g, h);
}

void find_cox_losses(Queue *queue, RiskSets sets, const double *scores, double *losses) {
    OnDevice current(queue->device);
    sum_risk_sets(queue, &sets, scores);
    queue->launch(set_losses, divide_up(sets.n_rows, THREADS), THREADS, 0, sets, scores, losses);
}

}  // namespace bonsai
