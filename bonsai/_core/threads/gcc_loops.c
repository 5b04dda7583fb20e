/* What gcc calls for a `prange`, in place of libgomp. It divides a static loop by itself. */
#include "loops.h"

void GOMP_parallel(void (*body)(void*), void* variables, unsigned n_threads, unsigned flags) {
    run_region(body, variables, n_threads);
}

#define SCHEDULE(name, is_guided)                                                                  \
    bool GOMP_loop_##name##_next(long* from, long* to) { return take_iterations(from, to); }       \
    bool GOMP_loop_##name##_start(long start, long end, long step, long chunk, long* from,         \
                                  long* to) {                                                      \
        begin_loop(start, end, step, chunk, is_guided);                                            \
        return take_iterations(from, to);                                                          \
    }

SCHEDULE(nonmonotonic_dynamic, false)
SCHEDULE(nonmonotonic_guided, true)
SCHEDULE(dynamic, false) /* the names before gcc 9 */
SCHEDULE(guided, true)

void GOMP_loop_end_nowait(void) {}
void GOMP_barrier(void) {}
void GOMP_critical_name_start(void** flag) { lock(flag); }
void GOMP_critical_name_end(void** flag) { unlock(flag); }
