/* The exact sum of the rows' losses. */
#include "block.cuh"

namespace bonsai {
namespace {

/* A block sums in shared memory the exponents near its first rows' largest, a column to a lane. */
constexpr int WINDOW = 64, HEADROOM = 12;
constexpr int64_t MOST_BLOCKS = 1024;

__global__ void add_losses(Scored rows, int n_steps, int64_t *sums) {
    __shared__ int64_t near[2 * WINDOW][32];
    __shared__ int largest;
    for (int i = warp_index(); i < 2 * WINDOW; i += WARPS) near[i][lane_index()] = 0;
    if (threadIdx.x == 0) largest = 0;
    __syncthreads();
    int lowest = 0;
    for (int step = 0; step < n_steps; step++) {
        int64_t row = (blockIdx.x * (int64_t)n_steps + step) * THREADS + threadIdx.x;
        Limbs limbs = {0, 0, 0};
        if (row < rows.n_rows) {
            double loss = rows.scores[row];
            if (rows.targets) {
                loss = loss_of_row(rows.loss, rows.parameters, rows.targets + row,
                                   rows.n_targets > 1 ? rows.n_rows : 0, rows.scores + row,
                                   rows.n_rows, rows.n_outputs);
            }
            if (loss > rows.cap) loss = rows.cap;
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
            if (limb && at < WINDOW) add_in_shared(&near[2 * at + half][lane_index()], limb);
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
    int n_steps = 1 + rows.n_rows / (THREADS * MOST_BLOCKS);
    queue->launch(add_losses, divide_up(rows.n_rows, THREADS * n_steps), THREADS, 0, rows, n_steps, sums);
    queue->fetch_into(limbs, sums, 2 * N_EXPONENTS);
}

}  // namespace bonsai
