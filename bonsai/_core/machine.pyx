"""What this process may use: threads and instruction sets."""

cimport openmp
from cpython.pycapsule cimport PyCapsule_New


cdef extern from "threads/team.h":
    const char* RUN_SHARES_CAPSULE
    void c_run_shares "run_shares"(void (*share)(void*, int) noexcept, void* job, int n)
    void c_place_workers "place_workers"(const int* cores, int n)


cdef extern from "<omp.h>":
    int omp_get_num_places()
    int omp_get_proc_bind()


cdef extern from *:
    """
    #if defined(__x86_64__)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt"))
    #define HAS_AVX512 (HAS_AVX2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") \\
                        && HAS("avx512vl"))
    """
    bint HAS_AVX2, HAS_AVX512


run_shares = PyCapsule_New(<void*>c_run_shares, RUN_SHARES_CAPSULE, NULL)


def place_workers(const int[::1] cores not None):
    """Let the workers that start from now on use these cores, not their caller's."""
    c_place_workers(&cores[0], cores.shape[0])


def openmp_binds_threads():
    """Return whether the environment has OpenMP tie each thread to a place."""
    return omp_get_proc_bind() != 0 and omp_get_num_places() > 0  # libomp always has one place


def openmp_limit():
    """Return the threads that OpenMP would use, which outer limits lower."""
    return openmp.omp_get_max_threads()


def instruction_sets():
    """Return the builds of the vector code that this processor can run, the best last."""
    usable = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [name for name in usable if usable[name]]
