# Cutting a batch of tasks into jobs that keep every thread busy.

cdef enum:
    JOBS_PER_THREAD = 4
    MIN_PART_ROWS = 1024  # below this, merging a part's tables costs as much as filling them
    SCAN_COST = 3  # of a bin, in row updates


cdef struct Panel:
    # The bundles of a tree that one job may fill together.
    const int32_t* bundles
    int n_bundles
    int64_t n_bins


cdef struct Plan:
    Buffer fill_buffer, merge_buffer
    int n_fills, n_merges
    int64_t work


cdef inline int64_t work_of(const Task* task, const Panel* panel) noexcept nogil:
    return task.filled.total.n * panel.n_bundles + SCAN_COST * panel.n_bins


cdef Job* add_job(
    Buffer* buffer, int* n, Task* task, const int32_t* bundles, int n_bundles
) except NULL nogil:
    cdef Job* job = <Job*>reserve(buffer, (n[0] + 1) * sizeof(Job)) + n[0]
    n[0] += 1
    memset(job, 0, sizeof(Job))
    job.task, job.bundles, job.n_bundles = task, bundles, n_bundles
    job.best[0], job.best[1] = task.filled.best, task.derived.best
    return job


cdef int plan_jobs(
    Plan* plan,
    const Filler* filler,
    Task* tasks,
    int n_tasks,
    const Panel* panels,
    int n_panels,
    int64_t* partial,
) except -1 nogil:
    """Share out a large node by rows and a small one by bundles.

    Parts are cut only from work above the target size, so there are fewer than
    2 * JOBS_PER_THREAD of them a thread.
    """
    cdef int t, p, i, n_pieces, first, size, n_shards = filler.shards.count
    cdef const Panel* panel
    cdef Job* job
    plan.n_fills = plan.n_merges = plan.work = 0
    for t in range(n_tasks):
        for p in range(n_panels):
            plan.work += work_of(&tasks[t], &panels[p])
    cdef int64_t target = plan.work // (JOBS_PER_THREAD * n_shards) + 1

    for t in range(n_tasks):
        for p in range(n_panels):
            panel = &panels[p]
            n_pieces = min(<int64_t>n_shards, (work_of(&tasks[t], panel) + target - 1) // target)
            if n_pieces > 1 and tasks[t].filled.total.n >= MIN_PART_ROWS * n_pieces:
                size = panel.n_bundles
                for i in range(n_pieces):
                    job = add_job(
                        &plan.fill_buffer, &plan.n_fills, &tasks[t], panel.bundles, size
                    )
                    job.first_shard = i * n_shards // n_pieces
                    job.end_shard = (i + 1) * n_shards // n_pieces
                    job.partial = partial + i * filler.part_stride
            else:
                n_pieces = max(1, min(n_pieces, panel.n_bundles // 4))
                for i in range(n_pieces):
                    first = i * panel.n_bundles // n_pieces
                    size = (i + 1) * panel.n_bundles // n_pieces - first
                    job = add_job(
                        &plan.fill_buffer, &plan.n_fills, &tasks[t], panel.bundles + first, size
                    )
                    job.end_shard = n_shards
                continue

            size = (panel.n_bundles + n_pieces - 1) // n_pieces
            first = 0
            while first < panel.n_bundles:
                job = add_job(
                    &plan.merge_buffer,
                    &plan.n_merges,
                    &tasks[t],
                    panel.bundles + first,
                    min(size, panel.n_bundles - first),
                )
                job.partial = partial + first * filler.table_stride * filler.scanner.packing.words
                job.n_parts = n_pieces
                first += size
            partial += n_pieces * filler.part_stride
    return 0


cdef void collect(const Job* jobs, int n) noexcept nogil:
    cdef int i
    for i in range(n):
        keep_better(&jobs[i].task.filled.best, &jobs[i].best[0])
        if jobs[i].task.derived.node >= 0:
            keep_better(&jobs[i].task.derived.best, &jobs[i].best[1])
