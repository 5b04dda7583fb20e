# Cutting the work on a batch of nodes into jobs that keep every thread busy.

cdef enum:
    JOBS_PER_THREAD = 4
    MIN_PART_ROWS = 1024  # below this, merging a part's tables costs as much as summing them
    SCAN_COST = 3  # of a bin, in row updates


cdef struct Panel:
    # The bundles of a tree that one job may sum together.
    const int32_t* bundles
    int n_bundles
    int64_t n_bins


cdef struct Plan:
    Buffer build_buffer, merge_buffer
    int n_builds, n_merges
    int64_t work
    int64_t* partial  # the first partial tables that no job has yet


cdef inline int64_t rows_of(const Shards* shards, int node) noexcept nogil:
    cdef int shard
    cdef int64_t n_rows = 0
    for shard in range(shards.count):
        n_rows += run_of(shards, node, shard, False).end - run_of(shards, node, shard, False).begin
    return n_rows


cdef inline int64_t work_of(int64_t n_rows, const Panel* panel) noexcept nogil:
    return n_rows * panel.n_bundles + SCAN_COST * panel.n_bins


cdef Job* add_job(
    Buffer* buffer, int* n, Siblings* pair, int64_t* flat, const int32_t* bundles, int n_bundles
) except NULL nogil:
    cdef Job* job = <Job*>reserve(buffer, (n[0] + 1) * sizeof(Job)) + n[0]
    n[0] += 1
    memset(job, 0, sizeof(Job))
    job.pair, job.flat, job.bundles, job.n_bundles = pair, flat, bundles, n_bundles
    job.best[0], job.best[1] = pair.built.best, pair.subtracted.best
    return job


cdef int end_of_share(
    const Bins* bins, const Panel* panel, int64_t n_rows, int first, int n_shares
) noexcept nogil:
    """Return where a share of a panel's bundles ends, if so many are to take those from `first`."""
    cdef int end = first + 1, i
    cdef int64_t whole = 0, own = n_rows + SCAN_COST * bins.bundles[panel.bundles[first]].size, step
    for i in range(first, panel.n_bundles):
        whole += n_rows + SCAN_COST * bins.bundles[panel.bundles[i]].size
    while end <= panel.n_bundles - n_shares:
        step = n_rows + SCAN_COST * bins.bundles[panel.bundles[end]].size
        if (2 * own + step) * n_shares > 2 * whole:
            break
        own, end = own + step, end + 1
    return end


cdef int share_by_bundles(
    Plan* plan,
    const Builder* builder,
    Siblings* pair,
    int64_t* flat,
    const Panel* panel,
    int n_jobs,
) except -1 nogil:
    """Give each job all of a node's rows, and some of a panel's bundles."""
    cdef int i, first = 0, size = 0
    cdef int64_t n_rows = rows_of(&builder.shards, pair.built.node)
    cdef Job* job
    for i in range(n_jobs):
        first += size
        size = panel.n_bundles - first
        if i < n_jobs - 1:
            size = end_of_share(&builder.bins, panel, n_rows, first, n_jobs - i) - first
        job = add_job(&plan.build_buffer, &plan.n_builds, pair, flat, panel.bundles + first, size)
        job.end_shard = builder.shards.count
    return 0


cdef int share_by_rows(
    Plan* plan,
    const Builder* builder,
    Siblings* pair,
    int64_t* flat,
    const Panel* panel,
    int n_jobs,
) except -1 nogil:
    """Give each job some of a node's shards, and have as many more merge their partial tables."""
    cdef int i, first = 0, size = panel.n_bundles
    cdef Py_ssize_t stride = table_stride(&builder.bins, panel.bundles[0])
    cdef Job* job
    for i in range(n_jobs):
        job = add_job(&plan.build_buffer, &plan.n_builds, pair, flat, panel.bundles, size)
        job.first_shard = i * builder.shards.count // n_jobs
        job.end_shard = (i + 1) * builder.shards.count // n_jobs
        job.partial = plan.partial + i * builder.part_stride
    for i in range(min(n_jobs, panel.n_bundles), 0, -1):
        size = end_of_share(&builder.bins, panel, 0, first, i) - first
        job = add_job(&plan.merge_buffer, &plan.n_merges, pair, flat, panel.bundles + first, size)
        job.partial = plan.partial + first * stride * builder.scanner.packing.words
        job.n_parts = n_jobs
        first += size
    plan.partial += n_jobs * builder.part_stride
    return 0


cdef int plan_jobs(
    Plan* plan,
    const Builder* builder,
    Siblings* pairs,
    int n_pairs,
    int64_t* flat,
    const Panel* panels,
    int n_panels,
    int64_t* partial,
) except -1 nogil:
    """Share out a large node by rows and a small one by bundles. `flat` may be NULL; see `Job`.

    Parts are cut only from work above the target size, so there are fewer than
    2 * JOBS_PER_THREAD of them a thread.
    """
    cdef int i, p, n_jobs, n_shards = builder.shards.count
    cdef int64_t n_rows, step
    cdef int64_t flat_words = builder.first_cell[builder.bins.n_features]
    cdef int64_t* own
    flat_words *= builder.scanner.packing.words
    plan.n_builds = plan.n_merges = plan.work = 0
    plan.partial = partial
    for i in range(n_pairs):
        n_rows = rows_of(&builder.shards, pairs[i].built.node)
        for p in range(n_panels):
            plan.work += work_of(n_rows, &panels[p])
    cdef int64_t target = plan.work // (JOBS_PER_THREAD * n_shards) + 1

    for step in range(<int64_t>n_pairs * n_panels):
        i, p = step // n_panels, step % n_panels
        n_rows = rows_of(&builder.shards, pairs[i].built.node)
        own = NULL if flat == NULL else flat + i * flat_words
        n_jobs = min(<int64_t>n_shards, (work_of(n_rows, &panels[p]) + target - 1) // target)
        if n_jobs > 1 and n_rows >= MIN_PART_ROWS * n_jobs:
            share_by_rows(plan, builder, &pairs[i], own, &panels[p], n_jobs)
        else:
            n_jobs = max(1, min(n_jobs, panels[p].n_bundles // 4))
            share_by_bundles(plan, builder, &pairs[i], own, &panels[p], n_jobs)
    return 0


cdef void collect(const Job* jobs, int n) noexcept nogil:
    """Give each node the best of the splits that its jobs found."""
    cdef int i
    for i in range(n):
        keep_better(&jobs[i].pair.built.best, &jobs[i].best[0])
        if jobs[i].pair.subtracted.node >= 0:
            keep_better(&jobs[i].pair.subtracted.best, &jobs[i].best[1])
