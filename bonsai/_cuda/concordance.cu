/* Harrell's index, with the sums of `concordance` in survival.pyx.
 *
 * An event is compared with a prefix of the places, and any prefix is made of aligned blocks whose
 * sizes are distinct powers of two. So the risks are merge-sorted from the bottom up, with running
 * weights, and at each size an event looks its own risk up in the one block that its prefix has. */
#include "selection.cuh"

namespace bonsai {
namespace {

/* Each block's keys ascend, and `passed` is its weight up to and including each. */
struct Blocks {
    uint64_t *keys;
    int64_t *passed;
};

struct Pairs {
    WideSum twice_right, all;
};

/* The places of one block. */
struct Span {
    int64_t start, end;

    /* Return the first place whose key is not below this one; or, `past_equal`, is above it. */
    __device__ int64_t find(const Blocks &blocks, uint64_t key, bool past_equal) const {
        int64_t low = start, high = end;
        while (low < high) {
            int64_t middle = (low + high) / 2;
            uint64_t found = blocks.keys[middle];
            found < key || (past_equal && found == key) ? low = middle + 1 : high = middle;
        }
        return low;
    }
    __device__ int64_t weight_before(const Blocks &blocks, int64_t place) const {
        return place > start ? blocks.passed[place - 1] : 0;
    }
};

__global__ void list_risks(Outlived rows, const double *risks, Blocks blocks) {
    int64_t place = thread_index();
    if (place >= rows.n_rows) return;
    blocks.keys[place] = key_of(risks[rows.rows[place]]), blocks.passed[place] = rows.weights[place];
}

/* Add to each event the weight of its block's lower risks twice and of equal ones once, and apart
 * from that the whole block's weight. */
__global__ void compare(Outlived rows, const double *risks, Blocks blocks, int64_t size,
                        int64_t *twice_lower, int64_t *outliving) {
    int64_t place = thread_index();
    if (place >= rows.n_rows || !(rows.prefixes[place] & size)) return;
    int64_t end = rows.prefixes[place] & -size;
    Span span = {end - size, end};
    uint64_t key = key_of(risks[rows.rows[place]]);
    twice_lower[place] += span.weight_before(blocks, span.find(blocks, key, false)) +
                          span.weight_before(blocks, span.find(blocks, key, true));
    outliving[place] += span.weight_before(blocks, end);
}

__global__ void merge_blocks(Blocks from, int64_t n, int64_t size, Blocks to) {
    int64_t place = thread_index();
    if (place >= n) return;
    int64_t start = place & -size, other = min(start ^ size, n);
    Span sibling = {other, min(other + size, n)};
    int64_t found = sibling.find(from, from.keys[place], other < start);
    int64_t merged = (start & ~size) + (place - start) + (found - other);
    to.keys[merged] = from.keys[place];
    to.passed[merged] = from.passed[place] + sibling.weight_before(from, found);
}

__global__ void add_pairs(Outlived rows, const int64_t *twice_lower, const int64_t *outliving,
                          Pairs *pairs) {
    Pairs own = {};
    for (int64_t place = thread_index(); place < rows.n_rows; place += stride()) {
        own.twice_right.add(WideSum::of_product(rows.weights[place], twice_lower[place]));
        own.all.add(WideSum::of_product(rows.weights[place], outliving[place]));
    }
    add_from_block(&pairs->twice_right, own.twice_right);
    add_from_block(&pairs->all, own.all);
}

}  // namespace

double find_concordance(Queue *queue, Outlived rows, const double *risks) {
    OnDevice current(queue->device);
    int64_t n = rows.n_rows, launched = divide_up(n, THREADS), *twice_lower;
    Blocks blocks, merged;
    queue->borrow([&](Arena &arena) {
        for (Blocks *own : {&blocks, &merged}) arena.place(own->keys, n), arena.place(own->passed, n);
        arena.place(twice_lower, 2 * n);
    });
    int64_t *outliving = twice_lower + n;
    queue->clear(twice_lower, 2 * n * sizeof(int64_t));
    queue->launch(list_risks, launched, THREADS, 0, rows, risks, blocks);
    for (int64_t size = 1; size < n; size *= 2) {
        queue->launch(compare, launched, THREADS, 0, rows, risks, blocks, size, twice_lower, outliving);
        queue->launch(merge_blocks, launched, THREADS, 0, blocks, n, size, merged);
        std::swap(blocks, merged);
    }
    Pairs *pairs = queue->zeros<Pairs>(1);
    queue->launch(add_pairs, striding_blocks(n), THREADS, 0, rows, twice_lower, outliving, pairs);
    const Pairs &found = *queue->fetch(pairs, 1);
    __int128 all = found.all.total();
    return all ? (double)found.twice_right.total() / (double)(2 * all) : NAN;
}

}  // namespace bonsai
