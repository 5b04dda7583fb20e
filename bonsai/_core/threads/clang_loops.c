/* What clang calls for a `prange`, in place of libomp.
 *
 * clang numbers a loop's iterations from 0 in steps of 1, and `upper` is the last, not the end.
 * `site` and `thread` are for libomp's own records. */
#include "loops.h"

enum { STATIC_CHUNKED = 33, GUIDED = 36, SCHEDULE_BITS = 0xff, MOST_VARIABLES = 64 };

/* The loop's function takes each variable as an argument of a pointer's size. It is always passed
 * the most: on x86-64 and arm64, a function ignores arguments beyond its own. */
#define EIGHT(item, i)                                                                             \
    item(i), item(i + 1), item(i + 2), item(i + 3), item(i + 4), item(i + 5), item(i + 6),         \
        item(i + 7)
#define ALL(item)                                                                                  \
    EIGHT(item, 0), EIGHT(item, 8), EIGHT(item, 16), EIGHT(item, 24), EIGHT(item, 32),             \
        EIGHT(item, 40), EIGHT(item, 48), EIGHT(item, 56)
#define PARAMETER(i) void*
#define ARGUMENT(i) call->variables[i]

typedef void Outlined(int32_t* thread, int32_t* index, ALL(PARAMETER));

typedef struct {
    Outlined* function;
    void* variables[MOST_VARIABLES];
} Call;

static _Thread_local int next_n_threads;

static void make_call(void* given) {
    const Call* call = given;
    int32_t index = current->index;
    call->function(&index, &index, ALL(ARGUMENT));
}

int32_t __kmpc_global_thread_num(void* site) { return 0; }
void __kmpc_push_num_threads(void* site, int32_t thread, int32_t n) { next_n_threads = n; }

void __kmpc_fork_call(void* site, int32_t n_variables, Outlined* function, ...) {
    if (n_variables > MOST_VARIABLES) Py_FatalError("a parallel loop has too many variables");
    Call call = {function};
    va_list given;
    va_start(given, function);
    for (int i = 0; i < n_variables; i++) call.variables[i] = va_arg(given, void*);
    va_end(given);
    int n_threads = next_n_threads;
    next_n_threads = 0;
    run_region(make_call, &call, n_threads);
}

typedef struct {
    long first, n, stride;
    bool has_last;
} Portion;

/* Divide n iterations as gcc does: in turns of a chunk, or else into one run for each share. */
static Portion static_portion(int32_t schedule, long n, long chunk) {
    long index = current->index, n_shares = current->region->n_shares;
    if ((schedule & SCHEDULE_BITS) == STATIC_CHUNKED) {
        bool has_last = (n - 1) / chunk % n_shares == index;
        return (Portion){index * chunk, chunk, n_shares * chunk, has_last};
    }
    long first = index * (n / n_shares) + Py_MIN(index, n % n_shares);
    long n_own = n / n_shares + (index < n % n_shares);
    return (Portion){first, n_own, n, n_own > 0 && first + n_own == n};
}

#define LOOPS(width, Index)                                                                        \
    void __kmpc_for_static_init_##width(void* site, int32_t thread, int32_t schedule,              \
                                        int32_t* has_last, Index* lower, Index* upper,             \
                                        Index* stride, Index step, Index chunk) {                  \
        Portion own = static_portion(schedule, *upper + 1L, chunk);                                \
        *lower = own.first, *upper = own.first + own.n - 1;                                        \
        *stride = own.stride, *has_last = own.has_last;                                            \
    }                                                                                              \
    void __kmpc_dispatch_init_##width(void* site, int32_t thread, int32_t schedule, Index lower,   \
                                      Index upper, Index step, Index chunk) {                      \
        begin_loop(lower, upper + 1L, 1, chunk, (schedule & SCHEDULE_BITS) == GUIDED);             \
    }                                                                                              \
    int __kmpc_dispatch_next_##width(void* site, int32_t thread, int32_t* has_last, Index* lower,  \
                                     Index* upper, Index* stride) {                                \
        long from, to;                                                                             \
        if (!take_iterations(&from, &to)) return 0;                                                \
        *lower = from, *upper = to - 1, *stride = 1, *has_last = to == current->end;               \
        return 1;                                                                                  \
    }

LOOPS(4, int32_t)
LOOPS(4u, uint32_t)
LOOPS(8, int64_t)
LOOPS(8u, uint64_t)

void __kmpc_for_static_fini(void* site, int32_t thread) {}
void __kmpc_dispatch_deinit(void* site, int32_t thread) {}
void __kmpc_barrier(void* site, int32_t thread) {}
void __kmpc_flush(void* site) { atomic_thread_fence(memory_order_seq_cst); }
void __kmpc_critical(void* site, int32_t thread, void* flag) { lock(flag); }
void __kmpc_end_critical(void* site, int32_t thread, void* flag) { unlock(flag); }

/* An answer of 2 has each share add its part of a reduction atomically, as under gcc. */
int32_t __kmpc_reduce_nowait(void* site, int32_t thread, int32_t n, size_t size, void* parts,
                             void (*add)(void*, void*), void* flag) {
    return 2;
}

void __kmpc_end_reduce_nowait(void* site, int32_t thread, void* flag) {}
