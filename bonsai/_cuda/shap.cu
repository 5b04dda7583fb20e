/* SHAP values, by the method of _core/shap.pyx.
 *
 * The walk over a tree's edges is the same for every row, so the host writes it down as a list of
 * moves with their terms, four quadrature points at a time. A thread follows the list for one row.
 * It computes in float32, and adds up the trees in float64. */
#include "block.cuh"
#include "shap_terms.h"

namespace bonsai {
namespace {

constexpr int POINTS = 4, STACK_BYTES = 48 << 10, SHAP_THREADS = 128;
static_assert(MOST_EXPLAINED_DEPTH * 2 * sizeof(float4) * 32 <= STACK_BYTES);

enum Kind : uint8_t { ROOT, DOWN, LEAF, UP };

struct alignas(16) Edge {
    int32_t feature, bin, also_left; /* of the split above */
    uint8_t depth, earlier;          /* see `Frame` on the host */
    Kind kind;
    uint8_t flags;
};
constexpr int RIGHT = 1, FLUSHES = 2; /* the next credit is another feature's */

/* Terms are indexed by outcome: failed earlier, fails here, passes. */
struct alignas(128) Move {
    Edge edge;
    float4 factors[3], shares[3];
};

__device__ float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ float add_products(float sum, float4 a, float4 b) {
    return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
}

template <class Bin>
__global__ void follow_moves(const Move *__restrict__ moves, int n_moves, const uint32_t *sets,
                             const Bin *__restrict__ bins, int64_t n_rows, double unit,
                             double *credits) {
    extern __shared__ float4 stack[];
    int64_t row = thread_index();
    if (row >= n_rows) return;
    float4 product = {}, sum = {};
    float credit = 0;
    uint64_t passed = 1; /* a bit for each depth on the path */
    Edge next = moves->edge;
    int next_bin = bins[next.feature * n_rows + row];
    for (const Move *move = moves; move < moves + n_moves; move++) {
        Edge edge = next;
        int bin = next_bin;
        next = move[1].edge;
        next_bin = bins[next.feature * n_rows + row];
        if (edge.kind == ROOT) {
            product = {1, 1, 1, 1}, sum = {};
            continue;
        }
        bool left = step_goes_left({0, 0, edge.bin, edge.also_left}, sets, bin);
        int earlier = passed >> edge.earlier & 1, passes = earlier & (left ^ (edge.flags & RIGHT));
        int outcome = earlier + passes;
        float4 *saved = stack + 2 * (edge.depth - 1) * blockDim.x + threadIdx.x;
        if (edge.kind == DOWN) {
            passed = (passed & ~(UINT64_C(1) << edge.depth)) | uint64_t(passes) << edge.depth;
            saved[0] = product, saved[blockDim.x] = sum;
            product = product * move->factors[outcome], sum = {};
        } else if (edge.kind == LEAF) {
            credit = add_products(credit, product, move->shares[outcome]);
            sum = sum + product * move->factors[outcome];
        } else {
            credit = add_products(credit, sum, move->shares[outcome]);
            product = saved[0], sum = sum + saved[blockDim.x];
        }
        if (edge.flags & FLUSHES) {
            atomicAdd(credits + edge.feature * n_rows + row, unit * credit); /* needs no wait */
            credit = 0;
        }
    }
}

/* Writes the moves of one tree at up to POINTS points. */
struct Writer {
    const Step *steps;
    Tree tree;
    const double *values, *covers, *points, *weights;
    int n_points;
    double per_unit;
    std::vector<Move> &moves;
    int features[MOST_EXPLAINED_DEPTH + 1];
    double z[MOST_EXPLAINED_DEPTH + 1];

    static void set(float4 *terms, int point, Outcomes outcomes) {
        double by_outcome[3] = {outcomes.failed, outcomes.fails, outcomes.passes};
        for (int i = 0; i < 3; i++) ((float *)&terms[i])[point] = by_outcome[i];
    }

    int leaf_at(int node) const {
        if (tree.oblivious) return node + 1 - (1 << tree.depth);
        return steps[node].left < 0 ? steps[node].bin : -1;
    }

    void visit(int parent, int depth) {
        Step step = steps[tree.oblivious ? depth - 1 : parent];
        int earlier = depth - 1;
        while (earlier && features[earlier] != step.feature) earlier--;
        for (int side = 0; side < 2; side++) {
            int node = (tree.oblivious ? 2 * parent + 1 : step.left) + side, leaf = leaf_at(node);
            double share = cover_share(covers[node], covers[parent]);
            Move move = {{step.feature, step.bin, step.also_left, (uint8_t)depth, (uint8_t)earlier,
                          leaf < 0 ? DOWN : LEAF, uint8_t(side * RIGHT)}};
            for (int q = 0; q < n_points; q++) {
                Outcomes factors = edge_factors(z[earlier], share, points[q]);
                Outcomes shares = edge_shares(z[earlier], share, points[q], weights[q]);
                if (leaf >= 0) fold_leaf(values[leaf] * per_unit, &factors, &shares);
                set(move.factors, q, factors), set(move.shares, q, shares);
            }
            if (leaf < 0) {
                moves.push_back(move);
                features[depth] = step.feature, z[depth] = z[earlier] * share;
                visit(node, depth + 1);
                move.edge.kind = UP;
            }
            moves.push_back(move);
        }
    }
};

/* The list ends with a spare move, which the kernel reads ahead. */
std::vector<Move> write_moves(const Forest &forest, const Weighing &weighing, int output, double unit) {
    std::vector<Move> moves;
    for (int t = output; t < forest.n_trees; t += forest.n_outputs) {
        Tree tree = forest.trees[t];
        int n_points = weighing.n_points[t];
        for (int first = 0; first < n_points && tree.depth; first += POINTS) {
            const double *points = weighing.points + weighing.first_point[t] + first;
            Writer writer = {forest.steps + tree.first_step, tree, forest.values + tree.first_leaf,
                             weighing.covers + weighing.first_node[t], points, points + n_points,
                             std::min(n_points - first, POINTS), 1 / unit, moves, {}, {1.0}};
            moves.push_back({});
            writer.visit(0, 1);
        }
    }
    int credited = -1;
    for (auto move = moves.rbegin(); move != moves.rend(); ++move) {
        if (move->edge.kind == DOWN) continue;
        if (move->edge.kind == ROOT || move->edge.feature != credited) move->edge.flags |= FLUSHES;
        credited = move->edge.kind == ROOT ? -1 : move->edge.feature;
    }
    moves.push_back({});
    return moves;
}

}  // namespace

void explain(Queue *queue, Forest forest, Weighing weighing, View bins, double *credits) {
    OnDevice current(queue->device);
    int64_t n_rows = bins.n_rows, per_output = (bins.n_features + 1) * n_rows;
    queue->clear(credits, forest.n_outputs * per_output * sizeof(double));
    int depth = 1;
    double largest = 0x1p-1000;
    for (int t = 0; t < forest.n_trees; t++) depth = std::max(depth, forest.trees[t].depth);
    for (int64_t i = 0; i < forest.n_leaves; i++) largest = std::max(largest, fabs(forest.values[i]));
    double unit = power_of_two(biased_exponent(largest) - 1023); /* keeps values in float32's range */
    int each = 2 * depth * sizeof(float4);
    int threads = std::min(STACK_BYTES / each / 32 * 32, SHAP_THREADS);

    for (int output = 0; output < forest.n_outputs; output++) {
        std::vector<Move> moves = write_moves(forest, weighing, output, unit);
        DeviceMemory memory;
        auto launch = [&](auto *typed, auto kernel) {
            queue->launch(kernel, divide_up(n_rows, threads), threads, threads * each,
                          queue->place(&memory, moves.data(), moves.size()), (int)moves.size() - 1,
                          queue->send(forest.sets, forest.n_words), typed, n_rows, unit,
                          credits + output * per_output);
        };
        if (bins.item_size == 1) launch((const uint8_t *)bins.data, follow_moves<uint8_t>);
        if (bins.item_size == 2) launch((const uint16_t *)bins.data, follow_moves<uint16_t>);
        queue->wait();
    }
}

}  // namespace bonsai
