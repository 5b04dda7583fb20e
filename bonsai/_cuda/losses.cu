/* The exact sum of the rows' losses. */
#include "block.cuh"

namespace bonsai {
namespace {

/* A block sums in shared memory the exponents near its first rows' largest, a column to a lane. */
constexpr int WINDOW = 64, HEADROOM = 12, ROWS_PER_THREAD = 64;

__global__ void add_losses(Scored rows, int64_t *sums) {
    __shared__ int64_t near[2 * WINDOW][32];
    __shared__ int largest;
    for (int i = warp_index(); i < 2 * WINDOW; i += WARPS) near[i][lane_index()] = 0;
    if (threadIdx.x == 0) largest = 0;
    __syncthreads();
    int lowest = 0;
    for (int step = 0; step < ROWS_PER_THREAD; step++) {
        int64_t row = (blockIdx.x * (int64_t)ROWS_PER_THREAD + step) * THREADS + threadIdx.x;
        Limbs limbs = {0, 0, 0};
        if (row < rows.n_rows) {
            double loss = loss_of_row(rows.loss, rows.parameters, rows.targets + row,
                                      rows.n_targets > 1 ? rows.n_rows : 0, rows.scores + row,
                                      rows.n_rows, rows.n_outputs);
            limbs = limbs_of(rows.factors ? loss * rows.factors[row] : loss,
                             rows.copies ? rows.copies[row] : 1);
        }
        if (step == 0) {
            atomicMax(&largest, limbs.exponent);
            __syncthreads();
            lowest = min(max(largest + HEADROOM - WINDOW, 0), N_EXPONENTS - WINDOW);
        }
        unsigned at = limbs.exponent - lowest;
        for (int half = 0; half < 2; half++) {
            int64_t limb = half ? limbs.high : limbs.low;
            if (limb && at < WINDOW) add_atomically(&near[2 * at + half][lane_index()], limb);
            if (limb && at >= WINDOW) add_atomically(&sums[2 * limbs.exponent + half], limb);
        }
    }
    __syncthreads();
    if (threadIdx.x >= 2 * WINDOW) return;
    int64_t total = 0;
    for (int lane = 0; lane < 32; lane++) total += near[threadIdx.x][lane ^ lane_index()];
    if (total) add_atomically(&sums[2 * lowest + threadIdx.x], total);
}

}  // namespace

void sum_losses(Queue *queue, Scored rows, int64_t *limbs) {
    OnDevice current(queue->device);
    int64_t *sums = queue->zeros<int64_t>(2 * N_EXPONENTS);
    rows.parameters = queue->send(rows.parameters, rows.n_outputs);
    queue->launch(add_losses, divide_up(rows.n_rows, THREADS * ROWS_PER_THREAD), THREADS, 0, rows, sums);
    std::copy_n(queue->fetch(sums, 2 * N_EXPONENTS), 2 * N_EXPONENTS, limbs);
}

void sum_training_losses(Fit *fit, Loss loss, const double *parameters, int64_t *limbs) {
    Scored rows = {loss, parameters, fit->bins.n_rows, fit->problem.n_outputs, fit->n_targets,
                   fit->scores, fit->targets, fit->factors, fit->copies};
    sum_losses(&fit->queue, rows, limbs);
}

}  // namespace bonsai
