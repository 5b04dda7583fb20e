/* The compiler's calls for a `prange`, answered by bonsai's team instead of by an OpenMP runtime.
 * This is the part that `gcc_loops.c` and `clang_loops.c` share. An extension links one of them.
 *
 * The compiler makes a function of the loop, which each OpenMP thread is to call. Here each such
 * call is a share, and `threadid()` is the share's number. These symbols are hidden in each
 * extension, so no other library meets them. A construct that is not answered fails when its module
 * is imported.
 *
 * Barriers do nothing. A lone `prange` has one that keeps the last value of its index from being
 * written until all threads have copied the first. Cython sets the index in each iteration, so that
 * copy is never read. Two loops in one `parallel` block would need a true barrier, and a test
 * forbids them. */
#ifndef BONSAI_LOOPS_H
#define BONSAI_LOOPS_H

#include <Python.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "team.h"

typedef struct {
    void (*body)(void*);
    void* variables;
    int n_shares;
    _Alignas(64) atomic_long n_taken; /* iterations, of a dynamic or guided loop */
} Region;

typedef struct {
    Region* region;
    int index;
    bool is_guided;
    long start, end, step, n_iterations, chunk;
} Progress;

static _Thread_local Progress* current;

static void run_share(void* region, int index) {
    Progress progress = {region, index}, *outer = current;
    current = &progress;
    progress.region->body(progress.region->variables);
    current = outer;
}

/* The package imports `machine` before any loop can run. */
static RunShares* find_team(void) {
    static RunShares* _Atomic found;
    if (found == NULL) {
        PyGILState_STATE state = PyGILState_Ensure();
        found = (RunShares*)PyCapsule_Import(RUN_SHARES_CAPSULE, 0);
        if (found == NULL) PyErr_WriteUnraisable(NULL);
        PyGILState_Release(state);
    }
    return found;
}

static void run_region(void (*body)(void*), void* variables, unsigned n_threads) {
    RunShares* run = n_threads > 1 ? find_team() : NULL;
    Region region = {body, variables, run ? Py_MIN(n_threads, MOST_SHARES) : 1};
    if (run)
        run(run_share, &region, region.n_shares);
    else
        run_share(&region, 0);
}

int omp_get_thread_num(void) { return current ? current->index : 0; }
int omp_get_num_threads(void) { return current ? current->region->n_shares : 1; }
int omp_get_max_threads(void) { return 1; } /* for a loop that names no count */

static void begin_loop(long start, long end, long step, long chunk, bool is_guided) {
    Progress* own = current;
    own->start = start, own->end = end, own->step = step, own->chunk = chunk;
    own->n_iterations = (end - start + step - (step > 0 ? 1 : -1)) / step;
    own->is_guided = is_guided;
}

/* Take the next iterations: a chunk, or if guided this share's part of those left. */
static bool take_iterations(long* from, long* to) {
    const Progress* own = current;
    long first = own->region->n_taken, n;
    do {
        long left = own->n_iterations - first;
        if (left <= 0) return false;
        n = own->is_guided ? (left - 1) / own->region->n_shares + 1 : 0;
        n = Py_MIN(Py_MAX(n, own->chunk), left);
    } while (!atomic_compare_exchange_weak(&own->region->n_taken, &first, first + n));
    *from = own->start + first * own->step;
    *to = first + n == own->n_iterations ? own->end : *from + n * own->step;
    return true;
}

/* The compiler gives each critical section a lock of zero bytes. Cython enters one to leave a loop
 * with an exception, as after a failed bounds check. */
static void lock(void* flag) {
    while (__atomic_test_and_set(flag, __ATOMIC_ACQUIRE)) sched_yield();
}

static void unlock(void* flag) { __atomic_clear(flag, __ATOMIC_RELEASE); }

#endif
