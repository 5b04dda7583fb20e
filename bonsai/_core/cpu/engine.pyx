"""The CPU engine. It is compiled once for each instruction set; see `instruction_sets`.

Each included file holds one stage. This one turns the steps of `Engine` into parallel loops over
those stages: over shards for the passes over rows, and over jobs for histograms.
"""

cimport cython
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset
from posix.stdlib cimport posix_memalign

from bonsai._core.arguments cimport checked_address, expect
from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport *
from bonsai._core.memory cimport Buffer, address_of, raise_memory_error, reserve

from weakref import WeakValueDictionary

import numpy as np

from bonsai._core.cpu.bundles import pack, plan_bundles

include "layout.pxi"
include "row_cells.pxi"
include "gradients.pxi"
include "partition.pxi"
include "scan.pxi"
include "levels.pxi"
include "builder.pxi"
include "tables.pxi"
include "histograms.pxi"
include "jobs.pxi"
include "scores.pxi"
include "sparse/engine.pxi"

cdef int64_t HISTOGRAM_BYTES = 512 << 20
cdef int64_t MIN_THREAD_WORK = 4096  # row updates that are worth waking a thread for
cdef double LEAST_SHARE_IN_ORDER = 0.7  # of selected rows, for which reading all beats gathering


cdef class CpuEngine(CpuScores):
    """Trains on the host, with one shard of the rows a thread. See `Engine`."""

    cdef Plan plan
    cdef Scratch* scratch  # by thread
    cdef Rounded* rounded  # by shard
    cdef int64_t* partial  # tables for the jobs that hold part of a node's rows
    cdef const int64_t* integer_weights
    cdef Buffer* slots
    cdef BinLayout layout
    cdef int n_allocated_slots, cell_words
    cdef object cells, matrix
    cdef bint exhaustive, reads_backwards
    cdef Buffer run_buffer, gain_buffer, sum_buffer, level_buffer

    # Of the tree that is growing.
    cdef int32_t[::1] active, active_bundles  # its features and their bundles
    cdef Panel* panels
    cdef int n_active, n_panels, n_known_nodes
    cdef uint16_t[::1] ranks
    cdef uint8_t[::1] n_sides  # 2 for a feature with missing values, which can go either way
    cdef Split* level_best  # of each active feature, in an oblivious level
    cdef double[::1] ceilings  # likewise: above its gain
    cdef int64_t n_root_rows
    cdef bint has_located_selected

    def __init__(self, matrix, weights, int n_outputs, settings):
        super().__init__(matrix, weights, n_outputs, settings)
        self.exhaustive, self.batch = settings.overrides.exhaustive, 1
        self.n_slots = max(4, min(4096, HISTOGRAM_BYTES // (16 * self.first_bin[self.n_features])))
        self.slots = <Buffer*>calloc(self.n_slots, sizeof(Buffer))
        if self.slots == NULL:
            raise MemoryError
        self.n_allocated_slots = self.n_slots
        shape = (self.n_own,)
        self.integer_weights = <const int64_t*>checked_address(weights.integers, "int64", shape)

        cdef Bins* bins = &self.builder.bins
        cdef Py_ssize_t feature
        self.layout = layout_of(matrix, weights.communicator.is_shared, self.n_threads)
        self.matrix = matrix
        bins[0] = self.layout.bins
        bins.ranks = <const uint16_t**>self.memory.allocate(self.n_features * sizeof(void*))
        self.ranks = np.zeros(self.first_category[self.n_features] + 1, np.uint16)
        for feature in np.flatnonzero(matrix.mapper.categorical):
            bins.ranks[feature] = &self.ranks[self.first_category[feature]]
        self.builder.slots, self.builder.first_cell = self.slots, &self.first_cell[0]
        self.builder.scanner.monotone = &self.monotone[0]
        self.allocate_scratch()

    def __dealloc__(self):
        cdef int slot
        for slot in range(self.n_allocated_slots):
            free(self.slots[slot].data)
        free(self.slots)
        free(self.run_buffer.data)
        free(self.gain_buffer.data)
        free(self.sum_buffer.data)
        free(self.level_buffer.data)
        free(self.plan.build_buffer.data)
        free(self.plan.merge_buffer.data)

    cdef int allocate_scratch(self) except -1:
        cdef Py_ssize_t thread, cell = 4 * sizeof(int64_t), stride = self.builder.bins.wide_stride
        cdef Py_ssize_t tables = most_panel_cells(&self.builder.bins) * cell
        self.rounded = <Rounded*>self.memory.allocate(self.n_threads * sizeof(Rounded))
        cdef Py_ssize_t listed = 2 * BLOCK_ROWS + PREFETCH_ROWS
        self.scratch = <Scratch*>self.memory.allocate(self.n_threads * sizeof(Scratch))
        for thread in range(self.n_threads):
            self.scratch[thread] = Scratch(
                <uint64_t*>self.memory.reserve(PANEL * STRIP_STRIDE),
                <int64_t*>self.memory.reserve(BLOCK_ROWS * cell),
                <int64_t*>self.memory.reserve(BLOCK_ROWS * cell),
                <uint32_t*>self.memory.allocate(listed * sizeof(uint32_t)),
                <const char**>self.memory.allocate(MOST_LINES * sizeof(void*)),
                <int64_t*>self.memory.allocate(tables),
                <int64_t*>self.memory.allocate(tables // 4),
                False,
                <int64_t*>self.memory.allocate(TABLE_STRIDE * cell),
                <int64_t*>self.memory.allocate(stride * cell),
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
        self.ceilings = np.empty(self.n_features)
        return 0

    cdef inline int threads_for(self, int64_t work) noexcept nogil:
        return self.n_threads if work >= MIN_THREAD_WORK else 1

    cdef void list_features(self, const uint8_t* features) noexcept nogil:
        """List the tree's features, and its bundles by panel."""
        cdef int i, k, n_bundles = 0
        cdef int64_t n_bins
        cdef const Bins* bins = &self.builder.bins
        cdef const Bundle* bundle
        cdef Panel* panel = NULL
        self.n_panels = self.n_active = 0
        self.builder.in_tree = features
        for i in range(bins.n_bundles):
            bundle, n_bins = &bins.bundles[i], 0
            for k in range(bundle.n_features):
                if features[bundle.features[k]]:
                    self.active[self.n_active] = bundle.features[k]
                    self.n_active += 1
                    n_bins += self.n_bins[bundle.features[k]]
            if n_bins == 0:
                continue
            if panel == NULL or panel_of(bins, i) != panel_of(bins, panel.bundles[0]):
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
            self.builder.shards.runs = <Run*>reserve(&self.run_buffer, n_nodes * size)
            memset(
                run_of(&self.builder.shards, self.n_known_nodes, 0, False),
                0,
                (n_nodes - self.n_known_nodes) * size,
            )
            self.n_known_nodes = n_nodes
        return 0

    cdef void round_shard(self, int shard, Rounding rounding) noexcept nogil:
        cdef Shards* shards = &self.builder.shards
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
                self.builder.cells.data = <int64_t*>address_of(self.cells)
                self.cell_words = words
        self.builder.cells.words = words
        cdef Rounding rounding
        rounding.rows, rounding.selected = self.row_gradients, self.selected
        rounding.g_unit, rounding.h_unit = power_of_two(g.shift), power_of_two(h.shift)
        rounding.packing, rounding.cells = self.packing, self.builder.cells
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
        self.lay_out_tree(g, h, features)
        self.choose_output(output)
        self.list_features(features)
        self.builder.scanner.packing = self.packing
        self.builder.scanner.screen = screen_for(self.packing, g.bound, h.bound)
        self.builder.part_stride = most_panel_cells(&self.builder.bins) * self.packing.words
        self.n_known_nodes, self.has_located_selected = 0, False
        self.make_runs(1)
        cdef bint may_compact = not self.wide_sums and (
            max(g.bound, h.bound) // self.n_rows * LEAST_COMPACT_ROWS <= STRETCH_SUM
        )
        if not (may_compact and self.round_all(g, h, 1, total)):
            self.round_all(g, h, self.packing.words, total)
        self.builder.root_in_order = total.n >= LEAST_SHARE_IN_ORDER * self.n_own
        self.builder.root_in_order &= not self.builder.bins.is_on_disk
        return 0

    cdef int order_categories(self, const uint16_t* ranks) except -1 nogil:
        memcpy(&self.ranks[0], ranks, self.first_category[self.n_features] * sizeof(uint16_t))
        return 0

    cdef int search(self, Siblings* pairs, int n, const Rules* rules) except -1 nogil:
        if self.holds_root:
            return Engine.search(self, pairs, n, rules)
        self.prepare_scan(pairs, n, rules)
        return self.build_histograms(pairs, n, NULL)

    cdef int prepare_scan(self, const Siblings* pairs, int n, const Rules* rules) except -1 nogil:
        cdef int i
        cdef Py_ssize_t n_cells = self.builder.bins.first[self.n_features] + SCREEN_CELLS
        cdef Py_ssize_t size = n_cells * self.packing.words
        self.builder.scanner.rules = rules[0]
        self.builder.scanner.exhaustive = self.exhaustive or rules.bounded
        for i in range(n):
            if pairs[i].built.keep:
                reserve_aligned(&self.slots[pairs[i].built.slot], size * sizeof(int64_t))
        return 0

    cdef int build_histograms(self, Siblings* pairs, int n, int64_t* flat) except -1 nogil:
        """Without `flat`, each job scans its tables as soon as they are complete."""
        cdef int i, panel
        if not self.builder.bins.is_on_disk:
            return self.sum_panels(pairs, n, flat, self.panels, self.n_panels)
        # Each reading starts where the last ended, with the panels that the system still caches.
        self.reads_backwards = not self.reads_backwards
        for i in range(self.n_panels):
            panel = self.n_panels - 1 - i if self.reads_backwards else i
            self.sum_panels(pairs, n, flat, self.panels + panel, 1)
            self.release_files()
        return 0

    cdef int release_files(self) except -1 nogil:
        if self.builder.bins.is_on_disk:
            with gil:
                self.matrix.release()
        return 0

    cdef int sum_panels(
        self, Siblings* pairs, int n, int64_t* flat, const Panel* panels, int n_panels
    ) except -1 nogil:
        cdef int i
        cdef Builder* builder = &self.builder
        plan_jobs(&self.plan, builder, pairs, n, flat, panels, n_panels, self.partial)

        cdef Job* builds = <Job*>self.plan.build_buffer.data
        cdef Job* merges = <Job*>self.plan.merge_buffer.data
        cdef int n_threads = self.threads_for(self.plan.work)
        cdef int n_first = min(n_threads, self.plan.n_builds), tickets = n_first
        # Job i starts on thread i, so the parts of a large node go to their shards' threads.
        for i in prange(n_first, num_threads=n_threads, schedule="static"):
            run_jobs(builder, builds, self.plan.n_builds, i, &tickets, &self.scratch[threadid()])
        for i in prange(self.plan.n_merges, num_threads=n_threads, schedule="static", chunksize=1):
            merge_parts(builder, &merges[i], &self.scratch[threadid()])
        if flat == NULL:
            collect(builds, self.plan.n_builds)
            collect(merges, self.plan.n_merges)
        return 0

    cdef int scan_histograms(
        self, Siblings* pairs, int n, const int64_t* flat, const Rules* rules
    ) except -1 nogil:
        """Each thread takes a share of every node's features."""
        cdef Py_ssize_t size = self.flat_words(), at
        cdef int i, n_jobs = 0, n_threads = self.threads_for(SCAN_COST * n * size)
        self.prepare_scan(pairs, n, rules)
        for i in range(n * n_threads):
            add_job(&self.plan.merge_buffer, &n_jobs, &pairs[i // n_threads], NULL, NULL, 0)
        cdef Job* jobs = <Job*>self.plan.merge_buffer.data
        for i in prange(n_jobs, num_threads=n_threads, schedule="static", chunksize=1):
            at = i // n_threads * size
            self.scan_share(&jobs[i], flat + at, i % n_threads, n_threads, threadid())
        collect(jobs, n_jobs)
        return 0

    cdef void scan_share(
        self, Job* job, const int64_t* flat, int share, int n_shares, int thread
    ) noexcept nogil:
        """Scan the features whose middle lies in one of some equal shares of the tree's bins."""
        cdef int k, feature
        cdef int64_t before = 0, n_cells = self.first_cell[self.n_features]
        cdef const int64_t* cells
        for k in range(self.n_active):
            feature = self.active[k]
            if 0 <= (before + self.n_bins[feature] // 2) * n_shares - share * n_cells < n_cells:
                cells = flat + self.first_cell[feature] * self.packing.words
                scan_cells(&self.builder, job, feature, cells, &self.scratch[thread])
            before += self.n_bins[feature]

    cdef const int64_t* histogram(self, int slot, int feature) noexcept nogil:
        cdef int words = self.packing.words
        return <const int64_t*>self.slots[slot].data + self.builder.bins.first[feature] * words

    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil:
        """If the batch is a whole level, score only the features that the screen lets win."""
        cdef int i, top
        cdef int64_t n_bins = self.first_bin[self.n_features], n_left = 0
        cdef double to_beat = 0
        reserve(&self.gain_buffer, 2 * n_bins * sizeof(double))
        if nodes.node == 0:
            self.note_root(nodes)
        for i in range(self.n_active):
            self.level_best[i].feature, self.level_best[i].score = -1, 0
            self.ceilings[i] = INFINITY
            if nodes.allowed != NULL and not nodes.allowed[self.active[i]]:
                self.ceilings[i] = -1
        if first and self.screen_level(nodes, n):
            top = max(first_largest(&self.ceilings[0], self.n_active), 0)
            if self.ceilings[top] > 0:
                self.score_active(top, nodes, n, True)
            to_beat, self.ceilings[top] = self.level_best[top].score, -1
        for i in range(self.n_active):
            n_left += self.n_bins[self.active[i]] if self.ceilings[i] >= to_beat else 0
        for i in prange(
            self.n_active, num_threads=self.threads_for(n * n_left), schedule="static", chunksize=2
        ):
            if self.ceilings[i] >= to_beat:
                self.score_active(i, nodes, n, first)
        return 0

    cdef void note_root(self, const Search* root) noexcept nogil:
        cdef int i, feature
        cdef const int64_t* cells
        cdef Packing packing = self.packing
        self.n_root_rows = root.total.n
        for i in range(self.n_active):
            feature = self.active[i]
            cells = self.histogram(root.slot, feature)
            self.n_sides[feature] = 1 + (
                missing_sums(cells, self.n_bins[feature], packing, packing.words).n > 0
            )

    cdef int screen_level(self, const Search* nodes, int n) except -1 nogil:
        """Lower the `ceilings`. Return 0 if that cannot be done, as for a part of a level."""
        cdef int i, feature
        cdef int64_t n_rows = 0, n_bins = self.first_bin[self.n_features]
        cdef const Scanner* scanner = &self.builder.scanner
        cdef LevelNode* described = <LevelNode*>reserve(&self.level_buffer, n * sizeof(LevelNode))
        for i in range(n):
            n_rows += nodes[i].total.n
        if n_rows < self.n_root_rows or self.n_active == 0:
            return 0
        n = describe_level(nodes, n, self.slots, scanner, described)
        if n < 0:
            return 0
        for i in prange(
            self.n_active, num_threads=self.threads_for(n * n_bins), schedule="static", chunksize=2
        ):
            feature = self.active[i]
            if self.ceilings[i] > 0:
                self.ceilings[i] = level_ceiling(
                    &self.builder.bins,
                    feature,
                    self.n_sides[feature],
                    described,
                    n,
                    scanner,
                    <float*>self.scratch[threadid()].histograms,
                )
        return 1

    cdef void score_active(self, int i, const Search* nodes, int n, bint first) noexcept nogil:
        cdef int feature = self.active[i]
        cdef double* gains = <double*>self.gain_buffer.data + 2 * self.first_bin[feature]
        if first:
            memset(gains, 0, self.n_sides[feature] * self.n_bins[feature] * sizeof(double))
        score_feature(
            &self.builder.bins,
            feature,
            self.n_sides[feature],
            nodes,
            n,
            self.slots,
            &self.builder.scanner,
            gains,
            &self.level_best[i],
        )

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        cdef int i
        cdef Packing packing = self.packing
        for i in range(self.n_active):
            keep_better(best, &self.level_best[i])
        if best.feature < 0:
            return 0
        for i in prange(n, num_threads=self.threads_for(64 * n), schedule="static"):
            nodes[i].best = best[0]
            if nodes[i].slot < 0:
                measure_from_rows(
                    &self.builder.bins, &self.builder.shards, self.builder.cells, packing, &nodes[i]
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
            run = run_of(&self.builder.shards, routes[i].node, 0, False)
            work += 2 * self.n_threads * <int64_t>(run.end - run.begin)
        for shard in prange(self.n_threads, num_threads=self.threads_for(work), schedule="static"):
            for i in range(n):
                divide_run(&self.builder.bins, &self.builder.shards, &routes[i], shard, False)
        return self.release_files()

    cdef int locate(self, const Route* tree, int n_nodes, bint left_out) except -1 nogil:
        cdef int shard
        self.make_runs(n_nodes)
        for shard in prange(self.n_threads, num_threads=self.n_threads, schedule="static"):
            locate_shard(
                self.builder.bins,
                &self.builder.shards,
                tree,
                n_nodes,
                shard,
                left_out,
                start_of(self.leaf_of),
            )
        return self.release_files()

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
            run = run_of(&self.builder.shards, 0, shard, False)
            for i in range(run.begin, run.end):
                row = self.builder.shards.rows[i]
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
