# SHAP interaction values, in the terms of shap.pyx.
#
# With r_j = (o_j - z_j) / f_j, a leaf gives the features i and j, in either order,
#
#     v / 2 * integral over t of r_i * r_j * the product of all f.
#
# Each r is a sum over its feature's edges, so this is a sum over pairs of edges. A split takes
# those in which it is the deeper: at each point, what it would credit to its own feature, times the
# r that each other feature has reached above it. A feature's own entry is the rest of its value.
#
# Features count in groups, such as a date and its parts. A pair within a group gets no credit, and
# so stays in the group's own entry.

cdef extern from "shap_edges.h" nogil:
    void add_scaled(double factor, const double* values, double* sums, int64_t n)
    void add_either(Mask, const double* passed, const double* failed, double* sums, int64_t n)


cdef enum:
    TILE = 16  # pairs that are written out together


cdef inline Py_ssize_t pair_index(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """Number the pairs of distinct items. That of (n, 0) is how many the first n items make."""
    return max(a, b) * (max(a, b) - 1) // 2 + min(a, b)


cdef inline double* terms_at(const Walk* walk, Py_ssize_t depth) noexcept nogil:
    return walk.terms + depth * walk.n_points * BLOCK_ROWS


cdef inline void integrate(
    const Walk* walk, const double* terms, double z, bint passes, double* sums
) noexcept nogil:
    """Sum half the terms over the points, each times the r of a feature that passes or fails."""
    cdef Py_ssize_t q
    cdef double t, r
    memset(sums, 0, walk.n * sizeof(double))
    for q in range(walk.n_points):
        t = walk.points[q]
        r = (1 - z) / (z * (1 - t) + t) if passes else -1 / (1 - t)
        add_scaled(0.5 * r, terms + q * BLOCK_ROWS, sums, walk.n)


cdef void credit_pairs(const Walk* walk, int depth, int column) noexcept nogil:
    """Pair the finished split at `depth` with each feature above it, and clear its terms."""
    cdef double[BLOCK_ROWS] passed, failed
    cdef double* terms = terms_at(walk, depth)
    cdef const Frame* frame
    cdef Py_ssize_t above, pair, group = walk.owners[column]
    for above in range(1, depth + 1):
        walk.frames[above].is_latest = True
        walk.frames[walk.frames[above].earlier].is_latest = False
    integrate(walk, terms, 0, False, failed)
    for above in range(1, depth + 1):
        frame = &walk.frames[above]
        if frame.is_latest and walk.owners[frame.column] != group:
            if walk.tree.oblivious:
                pair = pair_index(depth, above - 1)
            else:
                pair = pair_index(group, walk.owners[frame.column])
            integrate(walk, terms, frame.z, True, passed)
            add_either(frame.o, passed, failed, walk.credits + pair * walk.n, walk.n)
    memset(terms, 0, walk.n_points * BLOCK_ROWS * sizeof(double))


cdef void write_pairs(
    const Job* job, const double* credits, Py_ssize_t n, Py_ssize_t first, Py_ssize_t step
) noexcept nogil:
    """Write n rows' credits to every `step`-th matrix of the result, from `first` on."""
    cdef double[BLOCK_ROWS] rest
    cdef const double* sources[TILE]
    cdef int32_t[TILE] targets
    cdef double* values
    cdef Py_ssize_t group, other, start, i, k, size, width = job.width
    for group in range(job.n_targets):
        values = job.result + (first * width + job.targets[group]) * width
        for i in range(n):
            rest[i] = job.totals[(first + i * step) * width + job.targets[group]]
        for start from 0 <= start < job.n_targets by TILE:
            size = 0
            for other in range(start, min(start + TILE, job.n_targets)):
                if other != group:
                    sources[size] = credits + pair_index(group, other) * n
                    targets[size] = job.targets[other]
                    add_scaled(-1, sources[size], rest, n)
                    size += 1
            for i in range(n):
                for k in range(size):
                    values[i * step * width * width + targets[k]] = sources[k][i]
        for i in range(n):
            values[i * step * width * width + job.targets[group]] = rest[i]
