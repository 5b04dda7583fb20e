"""The oblivious grower: every node of a level takes the same split."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memset

from bonsai._core.formulas cimport Route, Search, Siblings, Split, Sums
from bonsai._core.grower cimport Grower
from bonsai._core.memory cimport Buffer, reserve
from bonsai._core.tree_log cimport TreeLog


cdef class ObliviousGrower(Grower):
    """Grows a complete tree, empty nodes included: level d is nodes 2^d - 1 to 2^(d+1) - 2."""

    cdef Buffer level_buffer
    cdef Search* level  # the nodes of the current level that hold rows, left to right
    cdef int n_level

    def __dealloc__(self):
        free(self.level_buffer.data)

    cdef int grow_nodes(self) except -1 nogil:
        cdef int first = 0, i, node
        cdef Split best
        cdef uint8_t* allowed = NULL
        if self.restricts_features():
            allowed = <uint8_t*>reserve(&self.mask_buffer, self.engine.n_features)
        while self.nodes[first].depth < self.max_depth and self.nodes[0].total.n > 1:
            if allowed != NULL:
                self.choose_features(first, allowed)
            self.score_nodes(first, allowed)
            memset(&best, 0, sizeof(Split))
            best.feature = -1
            self.engine.choose_level(self.level, self.n_level, &best)
            if best.feature < 0 or best.score < self.min_gain:
                break
            best.left, best.n_missing = Sums(0, 0, 0), 0
            for node in range(first, 2 * first + 1):
                self.nodes[node].split = best
                self.nodes[node].gain = best.score
                self.nodes[node].is_split = True
            for i in range(self.n_level):
                self.nodes[self.level[i].node].split = self.level[i].best
            for node in range(first, 2 * first + 1):
                self.make_children(node)
            first = 2 * first + 1
        return 0

    cdef int score_nodes(self, int first, const uint8_t* allowed) except -1 nogil:
        """Make the histograms of the level that starts at node `first`, and sum their gains."""
        cdef int n_parents = (first + 1) // 2, n_routes = 0, n_pairs = 0, i, left
        cdef Route* routes = <Route*>reserve(&self.route_buffer, n_parents * sizeof(Route))
        cdef Siblings* pairs = <Siblings*>reserve(&self.pair_buffer, (first + 1) * sizeof(Siblings))
        self.level = <Search*>reserve(&self.level_buffer, (first + 1) * sizeof(Search))
        self.n_level = 0
        if first == 0:
            self.plan_alone(0, pairs)
            return self.run(pairs, 1, allowed)

        for i in range(n_parents - 1, first):
            if self.nodes[i].total.n:
                self.route_of(i, &routes[n_routes])
                n_routes += 1
        self.engine.partition(routes, n_routes)
        for i in range(n_routes):
            left = routes[i].left
            n_pairs += self.plan_children(
                routes[i].node,
                self.nodes[left].total.n > 0,
                self.nodes[left + 1].total.n > 0,
                pairs + n_pairs,
            )
            if self.n_free < 2 or i == n_routes - 1:
                self.run(pairs, n_pairs, allowed)
                n_pairs = 0
        return 0

    cdef int run(self, Siblings* pairs, int n, const uint8_t* allowed) except -1 nogil:
        """Make a batch of histograms, and add their nodes to the level."""
        cdef int start = self.n_level, i, side
        cdef bint subtracted_first
        cdef Search* search
        for i in range(n):
            subtracted_first = 0 <= pairs[i].subtracted.node < pairs[i].built.node
            for side in range(2):
                search = &pairs[i].built if side == subtracted_first else &pairs[i].subtracted
                if search.node >= 0 and search.total.n:
                    search.allowed = allowed
                    self.level[self.n_level] = search[0]
                    self.n_level += 1
                    search.keep = True

        self.engine.search(pairs, n, &self.rules)
        self.engine.score_level(self.level + start, self.n_level - start, &self.rules, start == 0)

        for i in range(n):
            if pairs[i].built.total.n == 0:
                self.release_slot(pairs[i].built.node)
        for i in range(start, self.n_level):
            if not self.level[i].keep:
                self.release_slot(self.level[i].node)
                self.level[i].slot = -1
        return 0

    cdef void choose_missing_sides(self, const int32_t* order, int n) noexcept nogil:
        cdef int first = 0, node
        cdef int64_t n_missing, left_weight
        while self.nodes[first].is_split:
            n_missing = left_weight = 0
            for node in range(first, 2 * first + 1):
                n_missing += self.nodes[node].split.n_missing
                left_weight += self.nodes[self.nodes[node].left].weight
            if n_missing == 0:
                for node in range(first, 2 * first + 1):
                    self.nodes[node].split.missing_left = 2 * left_weight >= self.nodes[0].weight
            first = 2 * first + 1

    cdef int write_splits(self, const int32_t* order, int n, TreeLog log) except -1 nogil:
        cdef int level
        for level in range(self.nodes[n - 1].depth):
            self.write_split((1 << level) - 1, log)
        return 0
