# The engine of a worker that holds only some of a fit's rows.

cdef int64_t REDUCED_WORDS = 4 << 20  # of histograms at once
cdef int LEAVES_AT_ONCE = 6  # more save few round trips, and fill nodes that go unused


cdef inline void scan_summed(
    const Filler* filler, Job* job, const int64_t* first, Scratch* scratch, int words
) noexcept nogil:
    """Finish a job whose bundles are features, and whose `partial` is a whole histogram."""
    cdef const Search* filled = &job.task.filled
    cdef const int64_t* own
    cdef int k, feature
    for k in range(job.n_bundles):
        feature = job.bundles[k]
        own = job.partial + first[feature] * words
        if filled.keep:
            memcpy(
                <int64_t*>filler.slots[filled.slot].data + filler.bins.first[feature] * words,
                own,
                filler.bins.count[feature] * words * sizeof(int64_t),
            )
        scan_task(filler, job, feature, own, scratch, words)


cdef class SharedEngine(CpuEngine):
    """Adds each sum over its rows to those of the other workers in its `Communicator`.

    Every worker's grower thus sees the sums of all rows, decides the same, and makes the same
    calls in the same order. Bundles differ between workers, so histograms travel by feature.
    """

    cdef int64_t[::1] first_sent  # like `first_bin`, but counting only the tree's features
    cdef bint holds_root  # `sent_buffer` has the group's histogram of node 0
    cdef Buffer task_buffer, view_buffer, sent_buffer

    def __init__(self, matrix, weights, int n_outputs, settings):
        super().__init__(matrix, weights, n_outputs, settings)
        self.batch = LEAVES_AT_ONCE
        self.first_sent = np.zeros(self.n_features + 1, np.int64)

    def __dealloc__(self):
        free(self.task_buffer.data)
        free(self.view_buffer.data)
        free(self.sent_buffer.data)

    cdef int add_up(self, void* sums, Py_ssize_t size) except -1 with gil:
        """Replace `size` bytes of 64-bit sums with the group's."""
        cdef Py_ssize_t n = size // sizeof(int64_t)
        if n:
            self.communicator.reduce(np.asarray(<int64_t[:n]><int64_t*>sums))
        return 0

    cdef int take_census(self, int output, int64_t* g, int64_t* h) except -1 nogil:
        cdef int64_t[2][CENSUS_SIZE] both
        CpuEngine.take_census(self, output, both[0], both[1])
        self.add_up(both, 2 * CENSUS_SIZE * sizeof(int64_t))
        memcpy(g, both[0], CENSUS_SIZE * sizeof(int64_t))
        memcpy(h, both[1], CENSUS_SIZE * sizeof(int64_t))
        return 0

    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil:
        cdef int i
        for i in range(self.n_features):
            self.first_sent[i + 1] = self.first_sent[i] + (self.n_bins[i] if features[i] else 0)
        CpuEngine.begin_tree(self, output, g, h, features, total)
        self.holds_root = self.first_level[self.n_features] == 0
        if not self.holds_root:  # the order of the levels, and so the histogram, needs the total
            return self.add_up(<void*>total, sizeof(Sums))

        # The root's histogram ends in its total, which saves that a round trip.
        cdef Packing packing = self.filler.scanner.packing
        cdef Py_ssize_t size = self.first_sent[self.n_features] * packing.words
        cdef Task root
        memset(&root, 0, sizeof(Task))
        root.filled.total = total[0]
        cdef int64_t* cells = self.sum_histograms(&root, 1, size)
        total[0] = unpack_cell(cells + size - packing.words, packing, packing.words)
        return 0

    cdef int sum_levels(self, Sums* sums) except -1 nogil:
        CpuEngine.sum_levels(self, sums)
        return self.add_up(sums, self.first_level[self.n_features] * sizeof(Sums))

    cdef int search(self, Task* tasks, int n, const Rules* rules) except -1 nogil:
        cdef Py_ssize_t size = self.first_sent[self.n_features] * self.filler.scanner.packing.words
        cdef int count
        self.begin_search(tasks, n, rules)
        if self.holds_root:  # a tree's first search is of its root alone
            self.holds_root = False
            return self.scan_sums(tasks, 1, <int64_t*>self.sent_buffer.data, size)
        while n:
            count = min(n, max(1, REDUCED_WORDS // size))
            self.scan_sums(tasks, count, self.sum_histograms(tasks, count, size), size)
            tasks, n = tasks + count, n - count
        return 0

    cdef int64_t* sum_histograms(self, const Task* tasks, int n, Py_ssize_t size) except NULL nogil:
        """Return the group's histograms of the filled nodes, `size` words each."""
        cdef int64_t* cells = <int64_t*>reserve(&self.sent_buffer, n * size * sizeof(int64_t))
        cdef Task* fills = <Task*>reserve(&self.task_buffer, n * sizeof(Task))
        cdef Buffer* views = <Buffer*>reserve(&self.view_buffer, n * sizeof(Buffer))
        cdef int i
        for i in range(n):
            views[i].data = cells + i * size
            fills[i] = tasks[i]
            fills[i].filled.slot, fills[i].filled.keep, fills[i].filled.scan = i, True, False
            fills[i].derived.node = -1
        self.filler.slots, self.filler.bins.first = views, &self.first_sent[0]
        self.run_tasks(fills, n)
        self.filler.slots, self.filler.bins.first = self.slots, &self.first_bin[0]
        self.add_up(cells, n * size * sizeof(int64_t))
        return cells

    cdef int scan_sums(self, Task* tasks, int n, int64_t* cells, Py_ssize_t size) except -1 nogil:
        """Keep, subtract and scan the group's histograms, as a fill does with its own."""
        cdef int n_threads = self.threads_for(n * size), words = self.filler.scanner.packing.words
        cdef int i, n_jobs = 0
        cdef Py_ssize_t piece, start, end
        cdef const int64_t* first = &self.first_sent[0]
        cdef Job* job
        for i in range(n):
            for piece in range(n_threads):
                start = piece * self.n_active // n_threads
                end = (piece + 1) * self.n_active // n_threads
                job = add_job(
                    &self.plan.merge_buffer, &n_jobs, &tasks[i], &self.active[start], end - start
                )
                job.partial = cells + i * size
        cdef Job* jobs = <Job*>self.plan.merge_buffer.data
        for i in prange(n_jobs, num_threads=n_threads, schedule="static", chunksize=1):
            if words == 1:
                scan_summed(&self.filler, &jobs[i], first, &self.scratch[threadid()], 1)
            elif words == 2:
                scan_summed(&self.filler, &jobs[i], first, &self.scratch[threadid()], 2)
            else:
                scan_summed(&self.filler, &jobs[i], first, &self.scratch[threadid()], 4)
        collect(jobs, n_jobs)
        return 0

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        """Only the nodes without a histogram were measured from this worker's rows."""
        cdef Sums* sums = <Sums*>reserve(&self.sent_buffer, 2 * n * sizeof(Sums))
        cdef int i, at = 0
        CpuEngine.choose_level(self, nodes, n, best)
        if best.feature < 0:
            return 0
        for i in range(n):
            if nodes[i].slot < 0:
                sums[at], sums[at + 1] = nodes[i].best.left, Sums(0, 0, nodes[i].best.n_missing)
                at += 2
        self.add_up(sums, at * sizeof(Sums))
        for i in range(n):
            if nodes[i].slot < 0:
                nodes[i].best.left, nodes[i].best.n_missing = sums[0], sums[1].n
                sums += 2
        return 0

    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil:
        CpuEngine.weigh_leaves(self, tree, n_nodes, n_leaves, weights)
        return self.add_up(weights, n_leaves * sizeof(int64_t))
