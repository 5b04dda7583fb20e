"""The CPU engine. It is compiled once for each instruction set; see `instruction_sets`."""

cimport cython
from cython.parallel cimport prange, threadid
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport *
from bonsai._core.memory cimport Buffer, address_of, reserve

import numpy as np

from bonsai._core.cpu.bundles import pack, plan_bundles

include "layout.pxi"
include "row_cells.pxi"
include "gradients.pxi"
include "partition.pxi"
include "scan.pxi"
include "histograms.pxi"
include "jobs.pxi"
include "categories.pxi"

cdef int64_t HISTOGRAM_BYTES = 512 << 20
cdef int64_t MIN_THREAD_WORK = 4096  # row updates that are worth waking a thread for

ctypedef fused ByRow:
    double
    int32_t
    uint8_t


@cython.boundscheck(False)
cdef inline ByRow* start_of(ByRow[::1] values) noexcept nogil:
    """A worker may hold no rows, and the start of an empty array is no access to it."""
    return &values[0]


cdef class CpuEngine(Engine):
    """Trains on the host, with one shard of the rows a thread. See `Engine`."""

    cdef Filler filler
    cdef Plan plan
    cdef Derived derived
    cdef int n_threads, n_panels, n_active, n_known_nodes, n_leaves
    cdef Py_ssize_t n_own, panel_size
    cdef bint exhaustive, wide_sums, unit_hessians, has_located_selected
    cdef bint has_counted_first  # `shard_sums` holds the first output's exponents
    cdef Rounded* rounded  # by shard
    cdef Memory memory
    cdef const int64_t* integer_weights
    cdef const uint8_t* selected
    cdef double[:, ::1] score_view, gradients, hessians
    cdef int32_t[::1] leaf_of, active, active_bundles
    cdef uint8_t[::1] selection, n_sides
    cdef int64_t[::1] shard_start
    cdef int64_t[:, ::1] census_lanes, shard_sums
    cdef Loss loss
    cdef const double[:, ::1] targets
    cdef const double[::1] parameters
    cdef Scratch* scratch
    cdef int64_t* partial
    cdef Panel* panels
    cdef Split* level_best
    cdef Buffer* slots
    cdef int n_allocated_slots, cell_words
    cdef object cells, communicator
    cdef Buffer run_buffer, gain_buffer, sum_buffer

    def __init__(self, matrix, weights, int n_outputs, settings):
        super().__init__(matrix, weights, n_outputs, settings)
        self.n_own, self.n_threads = matrix.shape[0], settings.n_threads
        expect(self.n_threads > 0, "a thread")
        self.exhaustive = settings.overrides.exhaustive
        self.wide_sums = settings.overrides.wide_sums
        self.memory, self.communicator = Memory(matrix, weights), weights.communicator
        self.batch = 1
        self.n_slots = max(4, min(4096, HISTOGRAM_BYTES // (16 * self.first_bin[self.n_features])))
        self.slots = <Buffer*>calloc(self.n_slots, sizeof(Buffer))
        if self.slots == NULL:
            raise MemoryError
        self.n_allocated_slots = self.n_slots

        self.score_view = np.empty((n_outputs, self.n_own))
        self.gradients = np.empty((n_outputs, self.n_own))
        self.hessians = np.empty((n_outputs, self.n_own))
        self.leaf_of = np.empty(self.n_own, np.int32)
        self.selection = np.empty(self.n_own, np.uint8)
        shape = (self.n_own,)
        self.derived.factors = <const double*>checked_address(weights.factors, "float64", shape)
        self.derived.copies = <const int64_t*>checked_address(weights.copies, "int64", shape)
        self.integer_weights = <const int64_t*>checked_address(weights.integers, "int64", shape)
        self.filler.bins.count, self.filler.bins.first = &self.n_bins[0], &self.first_bin[0]
        lay_out_columns(&self.filler.bins, matrix, self.memory)
        lay_out_bundles(&self.filler.bins, matrix, self.memory, self.n_threads)
        self.lay_out_shards()
        self.allocate_scratch(max(matrix.mapper.n_bins))

    def __dealloc__(self):
        cdef int slot
        for slot in range(self.n_allocated_slots):
            free(self.slots[slot].data)
        free(self.slots)
        free(self.run_buffer.data)
        free(self.gain_buffer.data)
        free(self.sum_buffer.data)
        free(self.plan.fill_buffer.data)
        free(self.plan.merge_buffer.data)

    cdef int lay_out_shards(self) except -1:
        cdef Shards* shards = &self.filler.shards
        shards.count = self.n_threads
        shards.block = min(max(1, self.n_own // (shards.count * 8 * 64)) * 64, SHARD_BLOCK)
        shards.rows = <uint32_t*>self.memory.allocate(
            (self.n_own + DIVIDE_AHEAD + 16) * sizeof(uint32_t)
        )
        shards.spare = <uint32_t*>self.memory.allocate(self.n_own * sizeof(uint32_t))
        shards.flag_stride = max(self.n_bins) // 64 * 64 + 128
        shards.bin_flags = <uint8_t*>self.memory.allocate(shards.count * shards.flag_stride)
        rounds, rest = divmod(self.n_own, shards.count * shards.block)
        before = np.arange(shards.count + 1, dtype=np.int64) * shards.block
        self.shard_start = rounds * before + np.minimum(before, rest)
        self.shard_sums = np.zeros((shards.count, 2 * CENSUS_SIZE), np.int64)
        self.rounded = <Rounded*>self.memory.allocate(shards.count * sizeof(Rounded))
        self.census_lanes = np.zeros((shards.count, 2 * CENSUS_SIZE * CENSUS_LANES), np.int64)
        return 0

    cdef int allocate_scratch(self, Py_ssize_t most_bins) except -1:
        cdef Py_ssize_t thread, cell = 4 * sizeof(int64_t)
        cdef Py_ssize_t stride = max(most_bins + 8, <Py_ssize_t>TABLE_STRIDE)
        self.filler.table_stride = stride
        self.panel_size = max(1, PANEL * TABLE_STRIDE // stride)
        cdef Py_ssize_t tables = min(self.panel_size, self.filler.bins.n_bundles) * stride * cell
        cdef Py_ssize_t listed = 2 * FILL_BLOCK + PREFETCH_ROWS
        self.scratch = <Scratch*>self.memory.allocate(self.n_threads * sizeof(Scratch))
        for thread in range(self.n_threads):
            self.scratch[thread] = Scratch(
                <uint64_t*>self.memory.allocate(PANEL * STRIP_STRIDE),
                <int64_t*>self.memory.allocate(FILL_BLOCK * cell),
                <int64_t*>self.memory.allocate(FILL_BLOCK * cell),
                <uint32_t*>self.memory.allocate(listed * sizeof(uint32_t)),
                <const char**>self.memory.allocate(MOST_LINES * sizeof(void*)),
                <int64_t*>self.memory.allocate(tables),
                <int64_t*>self.memory.allocate(PANEL * TABLE_STRIDE * sizeof(int64_t)),
                False,
                <int64_t*>self.memory.allocate(TABLE_STRIDE * cell),
                <int64_t*>self.memory.allocate(2 * stride * cell),
            )
        if self.n_threads > 1:
            n_parts = 2 * JOBS_PER_THREAD * self.n_threads
            self.partial = <int64_t*>self.memory.allocate(n_parts * tables)
        self.active = np.empty(self.n_features, np.int32)
        self.active_bundles = np.empty(self.n_features, np.int32)
        self.n_sides = np.empty(self.n_features, np.uint8)
        self.panels = <Panel*>self.memory.allocate(self.n_features * sizeof(Panel))
        self.level_best = <Split*>self.memory.allocate(self.n_features * sizeof(Split))
        return 0

    def set_loss(self, Loss loss, const double[::1] parameters, const double[:, ::1] targets):
        """Set what `compute_gradients` derives: a parameter an output, and 1 or as many targets."""
        self.check_loss(parameters.shape[0], targets.shape[0], targets.shape[1], self.n_own)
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
        cdef int shard
        expect(self.parameters.shape[0] > 0, "a loss to be set")
        self.unit_hessians = has_unit_hessian(self.loss)
        self.has_counted_first = self.loss != SOFTMAX and not self.weighted
        for shard in prange(
            self.n_threads, nogil=True, num_threads=self.n_threads, schedule="static"
        ):
            self.derive_shard(shard)

    cdef void derive_shard(self, int shard) noexcept nogil:
        """Count the first output's exponents too, if they are known without the weights."""
        cdef const Shards* shards = &self.filler.shards
        cdef int64_t* lanes = &self.census_lanes[shard, 0]
        cdef int64_t* h_lanes = lanes + CENSUS_SIZE * CENSUS_LANES
        cdef uint16_t[2 * SHARD_BLOCK] exponents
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
            for k in range(self.n_outputs - 1 if self.loss != SOFTMAX else -1, -1, -1):
                derive(
                    self.loss,
                    self.parameters[k],
                    &self.targets[k % self.targets.shape[0], start],
                    &self.score_view[k, start],
                    &self.gradients[k, start],
                    &self.hessians[k, start],
                    exponents,
                    n,
                )
            if self.has_counted_first:
                count_listed(exponents, n, lanes)
                if self.unit_hessians:
                    h_lanes[biased_exponent(1.0) * CENSUS_LANES] += n
                else:
                    count_listed(exponents + n, n, h_lanes)
            start += shards.count * shards.block
        if self.has_counted_first:
            fold_lanes(lanes, &self.shard_sums[shard, 0], 2 * CENSUS_SIZE)

    def sample_rows(self, uint64_t key, double rate):
        """Select each row whose draw is below `rate` for the trees that follow."""
        cdef Py_ssize_t i, first, n
        cdef uint8_t* flags = start_of(self.selection)
        self.selected = flags
        for first, n in self.communicator.runs(self.n_own):
            for i in prange(n, nogil=True, num_threads=self.n_threads, schedule="static"):
                flags[i] = random_uniform(key, first + i) < rate
            flags += n

    def select_rows(self, flags):
        """Select the rows whose flag is 1 for the trees that follow."""
        np.copyto(np.asarray(self.selection), flags)
        self.selected = start_of(self.selection)

    def add_to_scores(self, int output, const double[::1] leaf_values):
        """Add to each row's score the value of its leaf in the last tree."""
        cdef Py_ssize_t block, row, size = self.filler.shards.block
        expect(0 <= output < self.n_outputs, "an output of the fit")
        expect(leaf_values.shape[0] == self.n_leaves > 0, "a value for each leaf of the last tree")
        cdef double* scores = start_of(self.score_view[output])
        cdef const double* values = &leaf_values[0]
        cdef const int32_t* leaf_of = start_of(self.leaf_of)
        for block in prange(
            self.n_blocks(), nogil=True, num_threads=self.n_threads, schedule="static", chunksize=1
        ):
            for row in range(block * size, min((block + 1) * size, self.n_own)):
                scores[row] += values[leaf_of[row]]

    cdef inline Py_ssize_t n_blocks(self) noexcept nogil:
        return (self.n_own + self.filler.shards.block - 1) // self.filler.shards.block

    cdef inline int threads_for(self, int64_t work) noexcept nogil:
        # All or one: libgomp ends the threads that a smaller team leaves idle.
        return self.n_threads if work >= MIN_THREAD_WORK else 1

    cdef void choose_output(self, int output) noexcept nogil:
        self.derived.g = start_of(self.gradients[output])
        self.derived.h = NULL if self.unit_hessians else start_of(self.hessians[output])

    cdef void count_shard(self, int shard) noexcept nogil:
        cdef const Shards* shards = &self.filler.shards
        cdef int64_t* lanes = &self.census_lanes[shard, 0]
        cdef Py_ssize_t start = shard * shards.block, n
        while start < self.n_own:
            n = block_size(shards, start, self.n_own)
            count_exponents(self.derived.g, &self.derived, start, n, lanes)
            count_exponents(
                self.derived.h, &self.derived, start, n, lanes + CENSUS_SIZE * CENSUS_LANES
            )
            start += shards.count * shards.block
        fold_lanes(lanes, &self.shard_sums[shard, 0], 2 * CENSUS_SIZE)

    cdef int take_census(self, int output, int64_t* g, int64_t* h) except -1 nogil:
        cdef int shard, bucket
        cdef const int64_t* counts
        self.choose_output(output)
        if output or not self.has_counted_first:
            for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
                self.count_shard(shard)
        self.has_counted_first = False
        memset(g, 0, CENSUS_SIZE * sizeof(int64_t))
        memset(h, 0, CENSUS_SIZE * sizeof(int64_t))
        for shard in range(self.n_threads):
            counts = &self.shard_sums[shard, 0]
            for bucket in range(CENSUS_SIZE):
                g[bucket] += counts[bucket]
                h[bucket] += counts[CENSUS_SIZE + bucket]
        return 0

    cdef Packing choose_packing(self, Scale g, Scale h) noexcept nogil:
        """Return the narrowest cell that no sum of this tree can overflow."""
        cdef Packing packing = Packing(
            4, bit_length(self.n_rows), round_hessian(1, power_of_two(h.shift))
        )
        cdef int room = 63 - packing.count_bits
        if self.wide_sums:
            return packing
        if self.unit_hessians and not self.weighted and bit_length(g.bound) <= room:
            packing.words = 1
        elif bit_length(h.bound) <= room:
            packing.words = 2
        return packing

    cdef void group_features(self, const uint8_t* features) noexcept nogil:
        """List the tree's features, and its bundles by panel."""
        cdef int i, k, n_bundles = 0, current = -1
        cdef int64_t n_bins
        cdef const Bundle* bundle
        cdef Panel* panel = NULL
        self.n_panels = self.n_active = 0
        self.filler.in_tree = features
        for i in range(self.filler.bins.n_bundles):
            bundle, n_bins = &self.filler.bins.bundles[i], 0
            for k in range(bundle.n_features):
                if features[bundle.features[k]]:
                    self.active[self.n_active] = bundle.features[k]
                    self.n_active += 1
                    n_bins += self.n_bins[bundle.features[k]]
            if n_bins == 0:
                continue
            if i // self.panel_size != current:
                current = i // self.panel_size
                panel = &self.panels[self.n_panels]
                panel[0] = Panel(&self.active_bundles[n_bundles], 0, 0)
                self.n_panels += 1
            self.active_bundles[n_bundles] = i
            n_bundles += 1
            panel.n_bundles += 1
            panel.n_bins += max(n_bins, bundle.size)

    cdef int make_runs(self, int n_nodes) except -1 nogil:
        """Make room for the runs of the first `n_nodes` nodes; new ones are not yet known."""
        cdef Py_ssize_t size = 2 * self.n_threads * sizeof(Run)
        if n_nodes > self.n_known_nodes:
            self.filler.shards.runs = <Run*>reserve(&self.run_buffer, n_nodes * size)
            memset(
                run_of(&self.filler.shards, self.n_known_nodes, 0, False),
                0,
                (n_nodes - self.n_known_nodes) * size,
            )
            self.n_known_nodes = n_nodes
        return 0

    cdef void round_shard(self, int shard, Rounding rounding) noexcept nogil:
        cdef Shards* shards = &self.filler.shards
        cdef Py_ssize_t start = shard * shards.block
        cdef Rounded result = Rounded(Sums(0, 0, 0), 0)
        while start < self.n_own:
            round_rows(rounding, start, block_size(shards, start, self.n_own), &result)
            start += shards.count * shards.block
        self.rounded[shard] = result
        list_root_rows(shards, shard, self.shard_start[shard], self.n_own, self.selected)

    cdef int round_all(self, Scale g, Scale h, int words, Sums* total) except -1 nogil:
        """Write cells of so many words for all rows. Return 0 if compact ones cannot hold them."""
        cdef int shard
        cdef uint64_t sizes = 0
        if words > self.cell_words:
            with gil:  # numpy asks for huge pages, which make gathers quicker
                self.cells = aligned_zeros(self.n_own * words * sizeof(int64_t))
                self.filler.cells.data = <int64_t*>address_of(self.cells)
                self.cell_words = words
        self.filler.cells.words = words
        cdef Rounding rounding
        rounding.source, rounding.selected = self.derived, self.selected
        rounding.g_unit, rounding.h_unit = power_of_two(g.shift), power_of_two(h.shift)
        rounding.packing, rounding.cells = self.filler.scanner.packing, self.filler.cells
        for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
            self.round_shard(shard, rounding)
        total[0] = Sums(0, 0, 0)
        for shard in range(self.n_threads):
            total[0] = add_sums(total[0], self.rounded[shard].total)
            sizes |= self.rounded[shard].sizes
        return fits_compact(sizes)

    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil:
        cdef Packing packing = self.choose_packing(g, h)
        self.choose_output(output)
        self.group_features(features)
        self.filler.scanner.packing = packing
        self.filler.scanner.monotone = &self.monotone[0]
        self.filler.slots = self.slots
        self.filler.all_rows = self.selected == NULL
        self.filler.part_stride = self.filler.table_stride * packing.words
        self.filler.part_stride *= min(self.panel_size, self.filler.bins.n_bundles)
        self.n_known_nodes, self.has_located_selected = 0, False
        self.make_runs(1)
        cdef bint may_compact = not self.wide_sums and not self.filler.bins.two_bytes and (
            max(g.bound, h.bound) // self.n_rows * LEAST_COMPACT_ROWS <= STRETCH_SUM
        )
        if not (may_compact and self.round_all(g, h, 1, total)):
            self.round_all(g, h, packing.words, total)
        return 0

    cdef int sum_levels(self, Sums* sums) except -1 nogil:
        cdef Packing packing = self.filler.scanner.packing
        cdef Py_ssize_t level, n_levels = self.first_level[self.n_features]
        cdef Py_ssize_t stride = n_levels * packing.words + 8
        cdef size_t size = self.n_threads * stride * sizeof(int64_t)
        cdef int64_t* tables = <int64_t*>memset(reserve(&self.sum_buffer, size), 0, size)
        cdef int shard, i, feature
        for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
            for i in range(self.n_active):
                feature = self.active[i]
                if self.filler.bins.codes[feature] != NULL:
                    sum_shard_levels(
                        &self.filler,
                        self.filler.bins.codes[feature],
                        shard,
                        tables + shard * stride + self.first_level[feature] * packing.words,
                    )
        for shard in range(1, self.n_threads):
            for level in range(stride):
                tables[level] += tables[shard * stride + level]
        for level in range(n_levels):
            sums[level] = unpack_cell(tables + level * packing.words, packing, packing.words)
        return 0

    cdef int rank_rows(self, const uint16_t* ranks) except -1 nogil:
        cdef Py_ssize_t block, size = self.filler.shards.block
        cdef int i, feature
        for block in prange(
            self.n_blocks(), num_threads=self.n_threads, schedule="static", chunksize=1
        ):
            for i in range(self.filler.bins.n_bundles):
                feature = self.filler.bins.bundles[i].features[0]
                if self.filler.bins.codes[feature] != NULL and self.filler.in_tree[feature]:
                    write_ranks(
                        &self.filler.bins,
                        i,
                        self.filler.bins.codes[feature],
                        ranks + self.first_level[feature],
                        block * size,
                        block_size(&self.filler.shards, block * size, self.n_own),
                    )
        return 0

    cdef int search(self, Task* tasks, int n, const Rules* rules) except -1 nogil:
        self.begin_search(tasks, n, rules)
        return self.run_tasks(tasks, n)

    cdef int begin_search(self, const Task* tasks, int n, const Rules* rules) except -1 nogil:
        cdef int i
        cdef Py_ssize_t size = self.first_bin[self.n_features] * self.filler.scanner.packing.words
        self.filler.scanner.rules = rules[0]
        self.filler.scanner.exhaustive = self.exhaustive or rules.bounded
        for i in range(n):
            if tasks[i].filled.keep:
                reserve(&self.slots[tasks[i].filled.slot], size * sizeof(int64_t))
        return 0

    cdef int run_tasks(self, Task* tasks, int n) except -1 nogil:
        cdef int i
        plan_jobs(&self.plan, &self.filler, tasks, n, self.panels, self.n_panels, self.partial)

        cdef Job* fills = <Job*>self.plan.fill_buffer.data
        cdef Job* merges = <Job*>self.plan.merge_buffer.data
        cdef int n_threads = self.threads_for(self.plan.work)
        cdef int n_first = min(n_threads, self.plan.n_fills), tickets = n_first
        # Job i starts on thread i, so the parts of a large node go to their shards' threads.
        for i in prange(n_first, num_threads=n_threads, schedule="static"):
            run_jobs(&self.filler, fills, self.plan.n_fills, i, &tickets, &self.scratch[threadid()])
        for i in prange(self.plan.n_merges, num_threads=n_threads, schedule="static", chunksize=1):
            merge_parts(&self.filler, &merges[i], &self.scratch[threadid()])
        collect(fills, self.plan.n_fills)
        collect(merges, self.plan.n_merges)
        return 0

    cdef const int64_t* histogram(self, int slot, int feature) noexcept nogil:
        cdef int words = self.filler.scanner.packing.words
        return <const int64_t*>self.slots[slot].data + self.first_bin[feature] * words

    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil:
        cdef int i, feature
        cdef int64_t n_bins = self.first_bin[self.n_features]
        cdef Packing packing = self.filler.scanner.packing
        cdef double* all_gains = <double*>reserve(&self.gain_buffer, 2 * n_bins * sizeof(double))
        cdef double* gains
        for i in prange(self.n_active, num_threads=self.threads_for(n * n_bins), schedule="static"):
            feature = self.active[i]
            if nodes.node == 0:
                self.n_sides[feature] = 1 + (
                    missing_sums(
                        self.histogram(nodes.slot, feature),
                        self.n_bins[feature],
                        packing,
                        packing.words,
                    ).n
                    > 0
                )
            self.level_best[i].feature, self.level_best[i].score = -1, 0
            if nodes.allowed != NULL and not nodes.allowed[feature]:
                continue
            gains = all_gains + 2 * self.first_bin[feature]
            if first:
                memset(gains, 0, self.n_sides[feature] * self.n_bins[feature] * sizeof(double))
            score_feature(
                &self.filler.bins,
                feature,
                self.n_sides[feature],
                nodes,
                n,
                self.slots,
                &self.filler.scanner,
                gains,
                &self.level_best[i],
            )
        return 0

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        cdef int i
        cdef Packing packing = self.filler.scanner.packing
        for i in range(self.n_active):
            keep_better(best, &self.level_best[i])
        if best.feature < 0:
            return 0
        for i in prange(n, num_threads=self.threads_for(64 * n), schedule="static"):
            nodes[i].best = best[0]
            if nodes[i].slot < 0:
                measure_from_rows(
                    &self.filler.bins, &self.filler.shards, self.filler.cells, packing, &nodes[i]
                )
            else:
                measure(
                    self.histogram(nodes[i].slot, best.feature),
                    self.n_bins[best.feature],
                    packing,
                    &nodes[i].best,
                    packing.words,
                )
        return 0

    cdef int partition(self, const Route* routes, int n) except -1 nogil:
        cdef int shard, i
        cdef int64_t work = 0
        cdef const Run* run
        for i in range(n):
            self.make_runs(routes[i].left + 2)
            run = run_of(&self.filler.shards, routes[i].node, 0, False)
            work += 2 * self.n_threads * <int64_t>(run.end - run.begin)
        for shard in prange(self.n_threads, num_threads=self.threads_for(work), schedule="static"):
            for i in range(n):
                divide_run(&self.filler.bins, &self.filler.shards, &routes[i], shard, False)
        return 0

    cdef int locate(self, const Route* tree, int n_nodes, bint left_out) except -1 nogil:
        cdef int shard
        self.make_runs(n_nodes)
        for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
            locate_shard(
                self.filler.bins,
                &self.filler.shards,
                tree,
                n_nodes,
                shard,
                left_out,
                start_of(self.leaf_of),
            )
        return 0

    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil:
        cdef int shard, leaf
        cdef Py_ssize_t i, row, stride = n_leaves + 8
        cdef const Run* run
        cdef size_t size = self.n_threads * stride * sizeof(int64_t)
        cdef int64_t* sums = <int64_t*>memset(reserve(&self.sum_buffer, size), 0, size)
        self.locate(tree, n_nodes, False)
        self.has_located_selected = True
        for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
            run = run_of(&self.filler.shards, 0, shard, False)
            for i in range(run.begin, run.end):
                row = self.filler.shards.rows[i]
                sums[shard * stride + self.leaf_of[row]] += self.integer_weights[row]
        for leaf in range(n_leaves):
            weights[leaf] = 0
            for shard in range(self.n_threads):
                weights[leaf] += sums[shard * stride + leaf]
        return 0

    cdef int locate_rows(self, const Route* tree, int n_nodes) except -1 nogil:
        cdef int node
        self.n_leaves = 0
        for node in range(n_nodes):
            self.n_leaves += tree[node].leaf >= 0
        if not self.has_located_selected:
            self.locate(tree, n_nodes, False)
        if self.selected != NULL:
            self.locate(tree, n_nodes, True)
        return 0


include "shared.pxi"
