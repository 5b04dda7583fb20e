# The engine of sparse bins, whose time and memory follow their entries.

from libc.stdint cimport INT64_MAX

from bonsai._core.sparse_layout cimport DEAD, GENERAL, SIMPLE, SparseLayout

include "lists.pxi"
include "search.pxi"
include "rows.pxi"

cdef int MOST_LISTS = 4096
cdef int SIFTED_SHARE = 2  # a tree with under one in so many features gets its own entries


cdef class SparseEngine(CpuScores):
    """Trains on `SparseBins`, with one band of the features a thread. See `Engine`.

    Parameters
    ----------
    matrix, weights, n_outputs, settings
        As in `Engine`.
    layout : SparseLayout
        Of the matrix, for a floor that is not above the settings'.
    """

    cdef SparseLayout layout
    cdef BandWork* works
    cdef int n_bands, n_used_slots, cell_words
    cdef SparseScanner source
    cdef RowSets sets
    cdef RowCells cells
    cdef object cell_array
    cdef const int64_t* integer_weights
    cdef bint screens
    cdef const uint8_t* in_tree
    cdef Buffer best_buffer, gain_buffer, sum_buffer, leaf_buffer

    def __init__(self, matrix, weights, int n_outputs, settings, SparseLayout layout not None):
        super().__init__(matrix, weights, n_outputs, settings)
        expect(layout.owned[0] is matrix.bins, "the layout of the matrix")
        self.layout, self.screens = layout, not settings.overrides.exhaustive
        self.n_slots, self.batch, self.draws_features = MOST_LISTS, 1, True
        shape = (self.n_own,)
        self.integer_weights = <const int64_t*>checked_address(weights.integers, "int64", shape)
        self.source.scanner.monotone = &self.monotone[0]
        self.source.n_bins, self.source.usual = &self.n_bins[0], layout.columns.usual
        self.source.first_category = &self.first_category[0]
        self.source.ranks = <uint16_t*>self.memory.allocate(
            self.first_category[self.n_features] * sizeof(uint16_t)
        )
        cdef Py_ssize_t i, most_bins = np.max(self.n_bins), cell = 4 * sizeof(int64_t)
        self.sets.columns, self.sets.dense = &layout.columns, layout.dense
        self.sets.source, self.sets.labels = &self.source, start_of(self.leaf_of)
        self.sets.spare = <uint32_t*>self.memory.allocate(self.n_own * sizeof(uint32_t))
        self.sets.leaving = <uint8_t*>self.memory.allocate(most_bins)
        cdef BandWork* work
        cdef const Band* band
        self.works = <BandWork*>self.memory.allocate(layout.n_bands * sizeof(BandWork))
        for i in range(layout.n_bands):
            work, band = &self.works[i], &layout.bands[i]
            work.band = band
            work.sifted_starts = <int64_t*>self.memory.allocate((self.n_own + 1) * sizeof(int64_t))
            work.sifted_entries = <uint32_t*>self.memory.keep(
                np.empty(band.row_starts[self.n_own] + 1, np.uint32)
            )
            work.is_wanted = <uint8_t*>self.memory.allocate(band.n_cells)
            work.marks = <uint64_t*>self.memory.allocate(band.n_cells // 8 + 8)
            work.lists = <CellList*>self.memory.allocate(MOST_LISTS * sizeof(CellList))
            work.histogram = <int64_t*>self.memory.allocate(most_bins * cell)
            work.ranked = <int64_t*>self.memory.allocate(most_bins * cell)
        self.n_bands = layout.n_bands

    def __dealloc__(self):
        self.release_lists(0)
        free(self.sets.row_buffer.data)
        free(self.sets.home_buffer.data)
        free(self.best_buffer.data)
        free(self.gain_buffer.data)
        free(self.sum_buffer.data)
        free(self.leaf_buffer.data)

    @cython.final
    cdef void release_lists(self, int first) noexcept nogil:
        cdef int i, slot
        for i in range(self.n_bands):
            for slot in range(first, self.n_used_slots):
                release_list(&self.works[i].lists[slot])
        self.n_used_slots = min(self.n_used_slots, first)

    cdef int allocate_cells(self, int words) except -1:
        """Make room for cells of more words than any tree has had."""
        cdef Py_ssize_t i, size = words * sizeof(int64_t)
        arrays = [aligned_zeros(self.works[i].band.n_cells * size) for i in range(self.n_bands)]
        self.cell_array = [*arrays, aligned_zeros(self.n_own * size)]
        for i in range(self.n_bands):
            self.works[i].table = <int64_t*>address_of(self.cell_array[i])
        self.cells.data = <int64_t*>address_of(self.cell_array[self.n_bands])
        self.cell_words = words
        return 0

    cdef int begin_tree(
        self, int output, Scale g, Scale h, const uint8_t* features, Sums* total
    ) except -1 nogil:
        cdef Py_ssize_t i, n_parts = self.n_threads
        cdef Rounding rounding
        self.lay_out_tree(g, h, features)
        self.choose_output(output)
        self.release_lists(self.cells.words == self.packing.words)  # the root's is used again
        if self.packing.words > self.cell_words:
            with gil:
                self.allocate_cells(self.packing.words)
        self.in_tree, self.cells.words = features, self.packing.words
        self.source.scanner.packing = self.packing
        self.source.scanner.screen = screen_for(self.packing, g.bound, h.bound)
        rounding.rows, rounding.selected = self.row_gradients, self.selected
        rounding.g_unit, rounding.h_unit = power_of_two(g.shift), power_of_two(h.shift)
        rounding.packing, rounding.cells = self.packing, self.cells
        cdef size_t size = n_parts * sizeof(Rounded)
        cdef Rounded* parts = <Rounded*>memset(reserve(&self.sum_buffer, size), 0, size)
        for i in prange(n_parts, num_threads=n_parts, schedule="static"):
            round_rows(
                rounding,
                i * self.n_own // n_parts,
                (i + 1) * self.n_own // n_parts - i * self.n_own // n_parts,
                &parts[i],
            )
        total[0] = Sums(0, 0, 0)
        for i in range(n_parts):
            total[0] = add_sums(total[0], parts[i].total)
        self.choose_entries()
        return list_all_rows(&self.sets, self.n_own)

    cdef void choose_entries(self) noexcept nogil:
        cdef Py_ssize_t i, n_used = 0
        for i in range(self.n_features):
            n_used += self.in_tree[i]
        for i in range(self.n_bands):
            self.works[i].row_starts = self.works[i].band.row_starts
            self.works[i].entries = self.works[i].band.entries
        if SIFTED_SHARE * n_used < self.n_features:
            for i in prange(self.n_bands, num_threads=self.n_threads, schedule="static"):
                sift_entries(&self.works[i], self.in_tree, self.n_own)

    cdef int order_categories(self, const uint16_t* ranks) except -1 nogil:
        cdef size_t size = self.first_category[self.n_features] * sizeof(uint16_t)
        memcpy(<void*>self.source.ranks, ranks, size)
        return 0

    cdef int search(self, Siblings* pairs, int n, const Rules* rules) except -1 nogil:
        if self.holds_root:
            return Engine.search(self, pairs, n, rules)
        return self.run(pairs, n, NULL, rules)

    cdef int build_histograms(self, Siblings* pairs, int n, int64_t* flat) except -1 nogil:
        memset(flat, 0, n * self.flat_words() * sizeof(int64_t))
        return self.run(pairs, n, flat, NULL)

    cdef int scan_histograms(
        self, Siblings* pairs, int n, const int64_t* flat, const Rules* rules
    ) except -1 nogil:
        return self.run(pairs, n, <int64_t*>flat, rules)

    cdef int run(self, Siblings* pairs, int n, int64_t* flat, const Rules* rules) except -1 nogil:
        """With `flat`, write to it if there are no `rules`, and read from it if there are."""
        cdef int i, band, stride = 2 * n + 2  # which keeps the bands' results a cache line apart
        cdef Split* best = <Split*>reserve(&self.best_buffer, self.n_bands * stride * sizeof(Split))
        if rules != NULL:
            self.source.scanner.rules = rules[0]
            self.source.scanner.exhaustive = rules.bounded or not self.screens
        for i in range(n):
            self.n_used_slots = max(self.n_used_slots, pairs[i].built.slot + 1)
            if flat == NULL or rules == NULL:
                refresh(&self.sets, pairs[i].built.node)
        for band in prange(self.n_bands, num_threads=self.n_threads, schedule="static"):
            self.works[band].best = best + band * stride
            self.run_band(&self.works[band], pairs, n, flat, rules != NULL)
        for band in range(self.n_bands):
            if self.works[band].lacks_memory:
                raise_memory_error(self.works[band].band.n_cells * sizeof(int64_t))
            for i in range(n if rules != NULL else 0):
                keep_better(&pairs[i].built.best, &self.works[band].best[2 * i])
                if pairs[i].subtracted.node >= 0:
                    keep_better(&pairs[i].subtracted.best, &self.works[band].best[2 * i + 1])
        return 0

    cdef void run_band(
        self, BandWork* work, const Siblings* pairs, int n, int64_t* flat, bint scans
    ) noexcept nogil:
        cdef int i
        cdef int64_t* own
        for i in range(n):
            own = NULL if flat == NULL else flat + i * self.flat_words()
            if self.packing.words == 1:
                self.run_pair(work, &pairs[i], own, scans, work.best + 2 * i, 1)
            elif self.packing.words == 2:
                self.run_pair(work, &pairs[i], own, scans, work.best + 2 * i, 2)
            else:
                self.run_pair(work, &pairs[i], own, scans, work.best + 2 * i, 4)
            if work.lacks_memory:
                return

    @cython.final
    cdef inline void run_pair(
        self,
        BandWork* work,
        const Siblings* pair,
        int64_t* flat,
        bint scans,
        Split* best,
        int words,
    ) noexcept nogil:
        cdef const Home* home = home_of(&self.sets, pair.built.node)
        cdef const uint32_t* rows = listed_rows(&self.sets, pair.built.node)
        cdef Py_ssize_t n = home.end - home.begin
        cdef int64_t[4] total = [0, 0, 0, 0]
        cdef CellList* own = &work.lists[pair.built.slot]
        cdef double n_entries = <double>work.row_starts[self.n_own] * n / max(self.n_own, 1)
        if flat == NULL and n_entries < 2 * work.band.n_cells:
            add_rows(work, rows, n, self.selected, self.cells.data, total, True, words)
            work.lacks_memory = not take_marked(work, own, words)
        else:
            if flat != NULL and scans:
                self.exchange(work, flat, NULL)
            else:
                add_rows(work, rows, n, self.selected, self.cells.data, total, False, words)
            if not scans:
                self.exchange(work, flat, total)
                return
            work.lacks_memory = not take_filled(work, own, self.packing, words)
        if work.lacks_memory:
            return
        if pair.subtracted.node >= 0:
            subtract_list(&work.lists[pair.subtracted.slot], own, words)
        own.pruned_rows = INT64_MAX
        cdef int side
        for side in range(1 + (pair.subtracted.node >= 0)):
            self.finish(work, &pair.subtracted if side else &pair.built, &best[side], words)

    @cython.final
    cdef inline void finish(
        self, BandWork* work, const Search* node, Split* best, int words
    ) noexcept nogil:
        """Scan a node's list. It is pruned when it is new, and when the node has shrunk by half."""
        cdef CellList* own = &work.lists[node.slot]
        best[0] = node.best
        if (node.scan or node.keep) and node.total.n <= own.pruned_rows // 2:
            prune_list(
                own,
                work.band.segments,
                self.in_tree,
                self.source.scanner.rules.min_rows,
                self.packing,
                words,
            )
            own.pruned_rows = node.total.n
            work.lacks_memory |= not resize_list(own, own.n, words)
        if node.scan:
            scan_list(&self.source, work, own, node, best, self.screens, words)
        if not node.keep:
            release_list(own)

    cdef void exchange(self, BandWork* work, int64_t* flat, const int64_t* total) noexcept nogil:
        """Move a node's table to its flat histogram, given its total; or else the other way."""
        cdef const Band* band = work.band
        cdef Py_ssize_t cell, feature, k, words = self.packing.words
        cdef int64_t* own
        cdef int64_t* cells
        for feature in range(band.first_feature, band.end_feature if total != NULL else 0):
            if self.in_tree[feature]:
                cells = flat + self.first_cell[feature] * words
                copy_cell(cells + self.source.usual[feature] * words, total, words)
        for cell in range(band.n_cells):
            feature, own = band.segments[cell] >> 1, work.table + cell * words
            cells = flat + self.first_cell[feature] * words
            for k in range(words if self.in_tree[feature] else 0):
                if total == NULL:
                    own[k] = cells[band.bins[cell] * words + k]
                else:
                    cells[band.bins[cell] * words + k] = own[k]
                    cells[self.source.usual[feature] * words + k] -= own[k]
        if total != NULL:
            memset(work.table, 0, band.n_cells * words * sizeof(int64_t))

    cdef int score_level(
        self, const Search* nodes, int n, const Rules* rules, bint first
    ) except -1 nogil:
        cdef int band
        cdef Split* best = <Split*>reserve(&self.best_buffer, self.n_bands * sizeof(Split))
        reserve(&self.gain_buffer, 2 * self.first_bin[self.n_features] * sizeof(double))
        for band in prange(self.n_bands, num_threads=self.n_threads, schedule="static"):
            best[band] = self.score_band(&self.works[band], nodes, n, first)
        return 0

    cdef Split score_band(
        self, const BandWork* work, const Search* nodes, int n, bint first
    ) noexcept nogil:
        cdef double* all_gains = <double*>self.gain_buffer.data
        cdef double* gains
        cdef Py_ssize_t feature
        cdef int i, b, n_bins
        cdef Split best = Split(0, Sums(0, 0, 0), 0, -1, 0, 0)
        for feature in range(work.band.first_feature, work.band.end_feature if first else 0):
            if self.layout.kinds[feature] != DEAD:
                gains = all_gains + 2 * self.first_bin[feature]
                memset(gains, 0, 2 * self.n_bins[feature] * sizeof(double))
        for i in range(n):
            if self.packing.words == 1:
                add_list_gains(&self.source, work, &nodes[i], &self.first_bin[0], all_gains, 1)
            elif self.packing.words == 2:
                add_list_gains(&self.source, work, &nodes[i], &self.first_bin[0], all_gains, 2)
            else:
                add_list_gains(&self.source, work, &nodes[i], &self.first_bin[0], all_gains, 4)
        for feature in range(work.band.first_feature, work.band.end_feature):
            if self.layout.kinds[feature] == DEAD or not self.in_tree[feature]:
                continue
            if nodes.allowed == NULL or nodes.allowed[feature]:
                gains, n_bins = all_gains + 2 * self.first_bin[feature], self.n_bins[feature]
                for i in range(1 + (self.layout.kinds[feature] == GENERAL)):
                    b = first_largest(gains + i * n_bins, n_bins - 1)
                    if b >= 0:
                        offer(&best, gains[i * n_bins + b], feature, b, i == 0)
        return best

    cdef int choose_level(self, Search* nodes, int n, Split* best) except -1 nogil:
        cdef int i
        cdef const BandWork* work = self.works
        for i in range(self.n_bands):
            keep_better(best, <Split*>self.best_buffer.data + i)
        if best.feature < 0:
            return 0
        while work.band.end_feature <= best.feature:
            work += 1
        cdef bint is_simple = self.layout.kinds[best.feature] == SIMPLE
        for i in range(n):
            nodes[i].best = best[0]
            if nodes[i].slot < 0:
                measure_home(&self.sets, self.selected, self.cells, self.packing, &nodes[i])
            else:
                measure_listed(&self.source, work, &nodes[i], is_simple, self.packing.words)
        return 0

    cdef int partition(self, const Route* routes, int n) except -1 nogil:
        cdef int i
        for i in range(n):
            divide_home(&self.sets, &routes[i])
        return 0

    cdef int32_t* label_leaves(self, const Route* tree, int n_nodes) except NULL nogil:
        finish_homes(&self.sets, tree, n_nodes)
        cdef int32_t* leaves = <int32_t*>reserve(&self.leaf_buffer, n_nodes * sizeof(int32_t))
        find_label_leaves(&self.sets, tree, n_nodes, &self.layout.kinds[0], leaves)
        return leaves

    cdef int weigh_leaves(
        self, const Route* tree, int n_nodes, int n_leaves, int64_t* weights
    ) except -1 nogil:
        cdef const int32_t* leaves = self.label_leaves(tree, n_nodes)
        cdef Py_ssize_t row
        cdef int32_t leaf
        memset(weights, 0, n_leaves * sizeof(int64_t))
        for row in range(self.n_own):
            if self.selected == NULL or self.selected[row]:
                leaf = leaves[self.sets.labels[row]]
                weights[max(leaf, ~leaf)] += self.integer_weights[row]
        return 0

    cdef int locate_rows(self, const Route* tree, int n_nodes) except -1 nogil:
        """The labels become leaves where they lie."""
        cdef const int32_t* leaves = self.label_leaves(tree, n_nodes)
        cdef int32_t* labels = self.sets.labels
        cdef Py_ssize_t row
        cdef int32_t leaf
        self.n_leaves = 0
        for row in range(n_nodes):
            self.n_leaves += tree[row].leaf >= 0
        for row in range(self.n_own):
            leaf = leaves[labels[row]]
            if leaf < 0 and self.selected != NULL and not self.selected[row]:
                leaf = walk_row(&self.sets, tree, row)
            labels[row] = max(leaf, ~leaf)
        return 0
