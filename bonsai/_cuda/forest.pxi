# Forests on a GPU: scores and SHAP values of binned rows.

from libcpp.vector cimport vector

from bonsai._core cimport predict
from bonsai._core.formulas cimport bin_of


cdef extern from "device.h" namespace "bonsai" nogil:
    cdef struct Step:
        int32_t left, feature, bin, also_left

    cdef struct Tree:
        int64_t first_step, first_leaf
        int32_t depth, oblivious

    cdef struct Forest:
        const Step* steps
        const Tree* trees
        const uint32_t* sets
        const double* values
        int64_t n_steps, n_words, n_leaves
        int n_trees, n_outputs

    cdef struct Weighing:
        const double* covers
        const double* points
        const int64_t* first_node
        const int64_t* first_point
        const int64_t* n_points

    cdef struct SparseRows:
        const int64_t* starts
        const int32_t* features
        const uint16_t* changes
        const uint16_t* usual

    const int MOST_EXPLAINED_DEPTH
    void add_scores(Queue*, Forest, View bins, const double* bases, double* scores) except +
    void add_sparse_scores(Queue*, Forest, SparseRows, int64_t n_rows, double* scores) except +
    void explain(Queue* queue, Forest forest, Weighing, View bins, double* credits) except +


cdef int64_t MOST_EXPLAINED_NODES = 1 << 24  # times points; a node takes up to 200 bytes


cdef class BinnedForest:
    """A forest whose splits read bins. It is in host memory, and never changed."""

    cdef vector[Step] steps
    cdef vector[Tree] trees
    cdef vector[uint32_t] sets
    cdef predict.Predictor predictor

    @staticmethod
    def of(predict.Predictor predictor not None, cuts):
        """Return None if a split lies between edges, as no fit's does."""
        cdef BinnedForest forest = BinnedForest()
        cdef const double[::1] edges = cuts.edges
        cdef const int64_t[::1] first_edge = cuts.first_edge
        cdef const predict.Tree* tree
        cdef const predict.Step* step
        cdef const double* own
        cdef int t, node, feature, n_bins, last
        forest.predictor = predictor
        for t in range(predictor.n_trees):
            tree = &predictor.trees[t]
            forest.trees.push_back(
                Tree(forest.steps.size(), tree.first_leaf, tree.depth, tree.oblivious)
            )
            for node in range(tree.n_steps):
                step = &tree.steps[node]
                if step.leaf >= 0:
                    forest.steps.push_back(Step(-1, 0, step.leaf, -1))
                    continue
                feature = predictor.features[step.column]
                own = &edges[first_edge[feature]]
                n_bins = first_edge[feature + 1] - first_edge[feature]
                last = ~forest.sets.size() if step.set_size else bin_of(step.threshold, own, n_bins)
                if own[n_bins - 2] != n_bins - 2 if step.set_size else own[last] != step.threshold:
                    return None
                forest.steps.push_back(
                    Step(step.left, feature, last, n_bins - 1 if step.missing_left else -1)
                )
                if step.set_size:
                    forest.add_set(step, own, n_bins)
            if tree.oblivious:
                forest.steps.push_back(Step(-1, 0, 0, -1))
        return forest

    cdef int add_set(self, const predict.Step* step, const double* edges, int n_bins) except -1:
        cdef int at
        cdef size_t start = self.sets.size()
        cdef uint32_t left
        self.sets.resize(start + (n_bins + 31) // 32)
        for at in range(n_bins):
            left = predict.goes_left(step, &self.predictor.set_words[0], edges[at])
            self.sets[start + at // 32] |= left << at % 32
        return 0

    def can_explain(self, explainer):
        size = np.diff(explainer.first_node) @ np.maximum(explainer.n_points, 4)
        depth = self.predictor.depths.max(initial=0)
        return size <= MOST_EXPLAINED_NODES and depth <= MOST_EXPLAINED_DEPTH

    cdef Forest arrays(self) noexcept:
        return Forest(
            self.steps.data(),
            self.trees.data(),
            self.sets.data(),
            &self.predictor.values[0],
            self.steps.size(),
            self.sets.size(),
            self.predictor.values.shape[0],
            self.trees.size(),
            self.predictor.n_outputs,
        )


cdef class BinnedRows(Kernels):
    """Also runs forests on bins of shape (n_features, n_rows)."""

    cdef DeviceArray bins

    def __init__(self, DeviceArray bins not None):
        super().__init__(bins.device)
        self.bins = bins.T

    def add_scores(self, BinnedForest forest not None, DeviceArray scores not None):
        """Add the forest's values to `scores`, of shape (n_outputs, n_rows)."""
        cdef Forest arrays = forest.arrays()
        expect(scores.shape == (arrays.n_outputs, self.bins.shape[0]), "room for each row's scores")
        with nogil:
            add_scores(self.queue, arrays, self.bins.view, NULL, <double*>scores.view.data)

    def scores(self, BinnedForest forest not None, const double[::1] bases not None):
        """Return each output's base plus the forest's values, of shape (n_outputs, n_rows)."""
        cdef Forest arrays = forest.arrays()
        expect(bases.shape[0] == arrays.n_outputs, "a base for each output")
        cdef DeviceArray scores = DeviceArray.empty(
            (arrays.n_outputs, self.bins.view.n_rows), np.float64, self.bins.device
        )
        with nogil:
            add_scores(self.queue, arrays, self.bins.view, &bases[0], <double*>scores.view.data)
        return scores

    def explain(self, BinnedForest forest not None, explainer):
        """Return SHAP values of shape (n_outputs * (n_features + 1), n_rows), with bases of 0."""
        cdef Forest arrays = forest.arrays()
        cdef const double[::1] covers = explainer.covers, points = explainer.points
        cdef const int64_t[::1] first_node = explainer.first_node, n_points = explainer.n_points
        cdef const int64_t[::1] first_point = explainer.first_point
        cdef Weighing weighing = Weighing(
            &covers[0], &points[0], &first_node[0], &first_point[0], &n_points[0]
        )
        n_rows, n_features = self.bins.shape
        cdef DeviceArray credits = DeviceArray.empty(
            (arrays.n_outputs * (n_features + 1), n_rows), np.float64, self.bins.device
        )
        with nogil:
            explain(self.queue, arrays, weighing, self.bins.view, <double*>credits.view.data)
        return credits


cdef SparseRows sparse_rows_of(bins, int64_t n_rows, int64_t n_features) except *:
    return SparseRows(
        <const int64_t*>data_of(bins.starts, "int64", n_rows + 1),
        <const int32_t*>data_of(bins.features, "int32", len(bins.changes)),
        <const uint16_t*>data_of(bins.changes, "uint16", len(bins.features)),
        <const uint16_t*>data_of(bins.usual, "uint16", n_features),
    )


cdef class SparseBinnedRows(Kernels):
    """Also adds up forests on `SparseRows`."""

    cdef object bins

    def __init__(self, bins):
        super().__init__(bins.starts.device)
        self.bins = bins

    def add_scores(self, BinnedForest forest not None, DeviceArray scores not None):
        """As in `BinnedRows`."""
        cdef Forest arrays = forest.arrays()
        cdef Scores own = scores_in(scores)
        expect(own.n_outputs == arrays.n_outputs, "room for each output")
        cdef SparseRows rows = sparse_rows_of(self.bins, own.n_rows, len(self.bins.counts))
        with nogil:
            add_sparse_scores(self.queue, arrays, rows, own.n_rows, <double*>own.data)
