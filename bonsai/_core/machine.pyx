"""What this process may use: threads and instruction sets."""

cimport openmp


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


def openmp_limit():
    """Return the threads that OpenMP would use, which outer limits lower."""
    return openmp.omp_get_max_threads()


def instruction_sets():
    """Return the builds of the vector code that this processor can run, the best last."""
    usable = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [name for name in usable if usable[name]]
