# The half of the CPU engine that the booster calls.

ctypedef fused ByRow:
    double
    int32_t
    uint8_t


@cython.boundscheck(False)
cdef inline ByRow* start_of(ByRow[::1] values) noexcept nogil:
    """A cluster's member may hold no rows, and the start of an empty array is no access to it."""
    return &values[0]


cdef inline void add_values(
    double* scores, const double* values, const int32_t* leaves, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(n):
        scores[row] += values[leaves[row]]


cdef inline void draw_flags(
    uint8_t* flags, Py_ssize_t first, Py_ssize_t n, uint64_t key, double rate, const uint8_t* shown
) noexcept nogil:
    """Flag those of the n rows from `first` on that are drawn, and `shown` unless that is NULL."""
    cdef Py_ssize_t row
    for row in range(first, first + n):
        flags[row] = random_uniform(key, row) < rate
    if shown != NULL:
        for row in range(first, first + n):
            flags[row] &= shown[row]


cdef class CpuScores(Engine):
    """Holds each row's scores, derivatives, selection and last leaf. `CpuEngine` adds the trees."""

    cdef Builder builder
    cdef Memory memory
    cdef int n_threads, n_leaves
    cdef Loss loss
    cdef const double[:, ::1] targets
    cdef const double[::1] parameters
    cdef double[:, ::1] score_view, gradients, hessians
    cdef RowGradients row_gradients  # of one output
    cdef int32_t[::1] leaf_of
    cdef uint8_t[::1] selection
    cdef const uint8_t* selected  # `selection`, or NULL for all rows
    cdef int64_t[::1] shard_start
    cdef int64_t[:, ::1] exponent_lanes, shard_exponents
    cdef bint has_counted_first  # `shard_exponents` are already those of the first output

    def __init__(self, matrix, weights, int n_outputs, settings):
        super().__init__(matrix, weights, n_outputs, settings)
        self.n_threads, self.memory = settings.n_threads, Memory(matrix, weights)
        expect(self.n_threads > 0, "a thread")
        self.score_view = np.empty((n_outputs, self.n_own))
        self.gradients = np.empty((n_outputs, self.n_own))
        self.hessians = np.empty((n_outputs, self.n_own))
        self.leaf_of = np.empty(self.n_own, np.int32)
        self.selection = np.empty(self.n_own, np.uint8)
        cdef RowGradients* rows = &self.row_gradients
        rows.factors = <const double*>checked_address(weights.factors, "float64", (self.n_own,))
        rows.copies = <const int64_t*>checked_address(weights.copies, "int64", (self.n_own,))
        self.lay_out_shards()

    cdef int lay_out_shards(self) except -1:
        cdef Shards* shards = &self.builder.shards
        shards.count = self.n_threads
        shards.block = min(max(1, self.n_own // (shards.count * 8 * 64)) * 64, SHARD_BLOCK)
        shards.rows = <uint32_t*>self.memory.allocate(
            (self.n_own + DIVIDE_AHEAD + 16) * sizeof(uint32_t)
        )
        shards.spare = <uint32_t*>self.memory.allocate(self.n_own * sizeof(uint32_t))
        shards.flag_stride = np.max(self.n_bins) // 64 * 64 + 128
        shards.bin_flags = <uint8_t*>self.memory.allocate(shards.count * shards.flag_stride)
        rounds, rest = divmod(self.n_own, shards.count * shards.block)
        before = np.arange(shards.count + 1, dtype=np.int64) * shards.block
        self.shard_start = rounds * before + np.minimum(before, rest)
        self.shard_exponents = np.zeros((shards.count, 2 * N_EXPONENTS), np.int64)
        self.exponent_lanes = np.zeros((shards.count, 2 * N_EXPONENTS * EXPONENT_LANES), np.int64)
        return 0

    def set_loss(self, Loss loss, const double[::1] parameters, const double[:, ::1] targets):
        """Set what `compute_gradients` derives: a parameter an output, and 1 or as many targets."""
        self.check_loss(parameters.shape[0], targets.shape[0], targets.shape[1])
        self.loss, self.parameters, self.targets = loss, parameters, targets

    def set_scores(self, scores):
        """Set the raw scores, from anything that broadcasts to (n_outputs, n_rows)."""
        np.copyto(np.asarray(self.score_view), scores)

    def scores(self):
        """Return the raw scores, valid until the engine next changes them."""
        return np.asarray(self.score_view)

    def leaves(self):
        """Return each row's leaf in the last tree, valid until the next."""
        return np.asarray(self.leaf_of)

    def set_gradients(self, gradients, hessians):
        """Take unweighted derivatives that the host computed."""
        np.copyto(np.asarray(self.gradients), gradients)
        np.copyto(np.asarray(self.hessians), hessians)
        self.unit_hessians = self.has_counted_first = False

    def derivatives(self):
        """Return the unweighted gradients and hessians, valid until they are next set."""
        if self.unit_hessians:
            np.asarray(self.hessians).fill(1)
        return np.asarray(self.gradients), np.asarray(self.hessians)

    def compute_gradients(self):
        """Derive the loss at the current scores."""
        expect(self.parameters.shape[0] > 0, "a loss to be set")
        with nogil:
            self.derive()

    cdef int derive(self) except -1 nogil:
        cdef int shard
        self.unit_hessians = has_unit_hessian(self.loss)
        self.has_counted_first = not self.weighted
        for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
            self.derive_shard(shard)
        return 0

    cdef void derive_shard(self, int shard) noexcept nogil:
        """Count the first output's exponents too, if they are known without the weights."""
        cdef const Shards* shards = &self.builder.shards
        cdef int64_t* lanes = &self.exponent_lanes[shard, 0]
        cdef int64_t* h_lanes = lanes + N_EXPONENTS * EXPONENT_LANES
        cdef Py_ssize_t start = shard * shards.block, n
        cdef int k
        while start < self.n_own:
            n = block_size(shards, start, self.n_own)
            if self.loss == SOFTMAX:
                derive_softmax(
                    &self.targets[0, start],
                    &self.score_view[0, start],
                    &self.gradients[0, start],
                    &self.hessians[0, start],
                    n,
                    self.n_outputs,
                    self.n_own,
                )
            for k in range(0 if self.loss == SOFTMAX else self.n_outputs):
                derive(
                    self.loss,
                    self.parameters[k],
                    &self.targets[k % self.targets.shape[0], start],
                    &self.score_view[k, start],
                    &self.gradients[k, start],
                    &self.hessians[k, start],
                    n,
                )
            if self.has_counted_first:
                count_values(&self.gradients[0, start], n, lanes)
                if self.unit_hessians:
                    h_lanes[biased_exponent(1.0) * EXPONENT_LANES] += n
                else:
                    count_values(&self.hessians[0, start], n, h_lanes)
            start += shards.count * shards.block
        if self.has_counted_first:
            fold_lanes(lanes, &self.shard_exponents[shard, 0], 2 * N_EXPONENTS)

    def sample_rows(self, uint64_t key, double rate):
        """Select each row whose draw is below `rate` for the trees that follow."""
        cdef Py_ssize_t i, first, n
        cdef uint8_t* flags = start_of(self.selection)
        self.selected = flags
        for first, n in self.communicator.runs(self.n_own):
            for i in prange(n, nogil=True, num_threads=self.n_threads, schedule="static"):
                flags[i] = random_uniform(key, first + i) < rate
            flags += n

    cdef int draw_rows(self, uint64_t key, double rate, const uint8_t* shown) except -1 nogil:
        cdef Py_ssize_t block, start, size = self.builder.shards.block
        cdef uint8_t* flags = start_of(self.selection)
        self.selected = flags
        for block in prange(
            self.n_blocks(), num_threads=self.n_threads, schedule="static", chunksize=1
        ):
            start = block * size
            draw_flags(flags, start, min(size, self.n_own - start), key, rate, shown)
        return 0

    def select_rows(self, flags):
        """Select the rows whose flag is 1 for the trees that follow."""
        np.copyto(np.asarray(self.selection), flags)
        self.selected = start_of(self.selection)

    def add_to_scores(self, int output, const double[::1] leaf_values):
        """Add to each row's score the value of its leaf in the last tree."""
        expect(0 <= output < self.n_outputs, "an output of the fit")
        expect(leaf_values.shape[0] == self.n_leaves > 0, "a value for each leaf of the last tree")
        with nogil:
            self.add_leaves(output, &leaf_values[0])

    cdef int add_leaves(self, int output, const double* values) except -1 nogil:
        cdef Py_ssize_t block, start, size = self.builder.shards.block
        cdef double* scores = start_of(self.score_view[output])
        cdef const int32_t* leaf_of = start_of(self.leaf_of)
        for block in prange(
            self.n_blocks(), num_threads=self.n_threads, schedule="static", chunksize=1
        ):
            start = block * size
            add_values(scores + start, values, leaf_of + start, min(size, self.n_own - start))
        return 0

    cdef inline Py_ssize_t n_blocks(self) noexcept nogil:
        return (self.n_own + self.builder.shards.block - 1) // self.builder.shards.block

    cdef void choose_output(self, int output) noexcept nogil:
        self.row_gradients.g = start_of(self.gradients[output])
        self.row_gradients.h = NULL if self.unit_hessians else start_of(self.hessians[output])

    cdef void count_shard(self, int shard) noexcept nogil:
        cdef const Shards* shards = &self.builder.shards
        cdef int64_t* lanes = &self.exponent_lanes[shard, 0]
        cdef int64_t* h_lanes = lanes + N_EXPONENTS * EXPONENT_LANES
        cdef Py_ssize_t start = shard * shards.block, n
        while start < self.n_own:
            n = block_size(shards, start, self.n_own)
            count_block(self.row_gradients.g, &self.row_gradients, start, n, lanes)
            count_block(self.row_gradients.h, &self.row_gradients, start, n, h_lanes)
            start += shards.count * shards.block
        fold_lanes(lanes, &self.shard_exponents[shard, 0], 2 * N_EXPONENTS)

    cdef int count_exponents(self, int output, int64_t* g, int64_t* h) except -1 nogil:
        cdef int shard, bucket
        cdef const int64_t* counts
        self.choose_output(output)
        if output or not self.has_counted_first:
            for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
                self.count_shard(shard)
        self.has_counted_first = False
        memset(g, 0, N_EXPONENTS * sizeof(int64_t))
        memset(h, 0, N_EXPONENTS * sizeof(int64_t))
        for shard in range(self.n_threads):
            counts = &self.shard_exponents[shard, 0]
            for bucket in range(N_EXPONENTS):
                g[bucket] += counts[bucket]
                h[bucket] += counts[N_EXPONENTS + bucket]
        return 0
