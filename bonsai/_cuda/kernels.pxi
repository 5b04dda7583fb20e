# Passes over rows that lie on a GPU, for metrics and for the effects of categories.

cdef extern from "device.h" namespace "bonsai" nogil:
    cdef cppclass Queue:
        pass

    cdef struct Scored:
        Loss loss
        const double* parameters
        int64_t n_rows
        int n_outputs, n_targets
        const double* scores
        const double* targets
        const double* factors
        const int64_t* copies
        double cap

    cdef struct Scores:
        const double* data
        int64_t n_rows
        int n_outputs

    cdef enum Conversion:
        TO_PROBABILITIES, TO_SORTED, TO_EXP, TO_LOG, TO_SIGMOID, TO_NEGATIVE, TO_RELATIVE_ERROR

    cdef struct OutcomeRatio:
        double above[3]
        double below[3]

    cdef struct Ranked:
        const double* scores
        const int32_t* labels
        const int64_t* weights
        int64_t n_rows
        int positive

    cdef struct Codes:
        const void* data
        int size
        bint is_signed
        const int64_t* categories
        int64_t n_codes

    cdef struct Cells:
        int32_t* of_rows
        int64_t n_rows, n_categories
        int n_folds

    cdef struct Term:
        const double* gradients
        const double* hessians
        const double* weights
        int g_exponent, h_exponent
        double slope
        bint is_hessian, is_squared
        int power
        const uint16_t* bins
        const double* by_bin

    Queue* open_queue(int device) except +
    void close_queue(Queue* queue)
    void wait_for_queue(Queue* queue) except +
    void sum_losses(Queue* queue, Scored rows, int64_t* limbs) except +
    bint convert(Queue*, Conversion, Scores, const void* operand, double* results) except +
    void count_outcomes(
        Queue*, Scores, const double* labels, const int64_t* weights, int n_classes, int64_t*
    ) except +
    void find_ratios(Queue*, Scores, const double* labels, OutcomeRatio, double*) except +
    void find_areas(Queue* queue, Ranked rows, double* roc, double* precision) except +
    void deal_cells(Queue* queue, Codes codes, uint64_t key, Cells cells, int64_t* counts) except +
    void clip_errors(
        Queue*, const double* scores, const double* targets, int64_t n, double, double*, double*
    ) except +
    double largest_term(Queue* queue, Term term, int64_t n_rows) except +
    void sum_terms(Queue*, Term, Cells, int exponent, int bits, int64_t* sums) except +


cdef dict CONVERSIONS = {
    "probabilities": TO_PROBABILITIES,
    "sorted": TO_SORTED,
    "exp": TO_EXP,
    "log": TO_LOG,
    "sigmoid": TO_SIGMOID,
    "negative": TO_NEGATIVE,
    "relative error": TO_RELATIVE_ERROR,
}


cdef void* data_of(DeviceArray array, str dtype, int64_t size) except? NULL:
    """Return the items of a C-contiguous array that must have so many of this type, or be None."""
    if array is None:
        return NULL
    expect(
        array.dtype == dtype and array.view.n_rows * array.view.n_features == size,
        "an array of the right type and size",
    )
    return array.view.data


cdef Scores scores_in(DeviceArray scores) except *:
    n_outputs, n_rows = scores.shape
    return Scores(<const double*>data_of(scores, "float64", n_outputs * n_rows), n_rows, n_outputs)


cdef Term term_of(term, int64_t n_rows) except *:
    return Term(
        <const double*>data_of(term.gradients, "float64", n_rows),
        <const double*>data_of(term.hessians, "float64", n_rows),
        <const double*>data_of(term.weights, "float64", n_rows),
        term.g_exponent,
        term.h_exponent,
        term.slope,
        term.is_hessian,
        term.is_squared,
        term.power,
        <const uint16_t*>data_of(term.bins, "uint16", n_rows),
        <const double*>data_of(term.by_bin, "float64", len(term.by_bin) if term.power else 0),
    )


cdef class Kernels:
    """Runs kernels one after another, for one thread at a time.

    Scores have shape (n_outputs, n_rows). Call `wait` before anything else reads an array that a
    method has written.
    """

    cdef Queue* queue
    cdef object lender  # of the queue, which the garbage collector may take away early
    cdef bint is_owner

    def __init__(self, int device):
        self.queue, self.is_owner = open_queue(device), True

    def __dealloc__(self):
        if self.is_owner:
            with nogil:
                close_queue(self.queue)

    def wait(self):
        with nogil:
            wait_for_queue(self.queue)

    def sum_losses(
        self,
        Loss loss,
        const double[::1] parameters not None,
        DeviceArray scores not None,
        DeviceArray targets,
        factors,
        copies,
        double cap,
    ):
        """As in evaluation.pyx. Without targets, sum the scores of one output themselves."""
        cdef Scores own = scores_in(scores)
        cdef int n_targets = 1
        if targets is not None and targets.view.n_rows * targets.view.n_features > own.n_rows:
            n_targets = own.n_outputs
        expect(parameters.shape[0] == own.n_outputs, "a parameter for each output")
        cdef Scored rows = Scored(
            loss,
            &parameters[0],
            own.n_rows,
            own.n_outputs,
            n_targets,
            own.data,
            <const double*>data_of(targets, "float64", n_targets * own.n_rows),
            <const double*>data_of(factors, "float64", own.n_rows),
            <const int64_t*>data_of(copies, "int64", own.n_rows),
            cap,
        )
        cdef int64_t[::1] limbs = np.empty(2 * N_EXPONENTS, np.int64)
        with nogil:
            sum_losses(self.queue, rows, &limbs[0])
        return as_fraction(limbs.base)

    def convert(self, str name, DeviceArray scores not None, operand, DeviceArray results not None):
        """Write one of `CONVERSIONS`, and return whether it is defined for every score."""
        cdef Conversion conversion = CONVERSIONS[name]
        cdef Scores own = scores_in(scores)
        cdef int64_t size = own.n_outputs * own.n_rows
        cdef double* written = <double*>data_of(results, "float64", size)
        cdef const void* second = (
            data_of(operand, "int64", own.n_outputs)
            if conversion == TO_SORTED
            else data_of(operand, "float64", size)
        )
        cdef bint is_defined
        with nogil:
            is_defined = convert(self.queue, conversion, own, second, written)
        return is_defined

    def count_outcomes(self, DeviceArray scores not None, labels, integers, int n_classes):
        """As in evaluation.pyx. The labels must be those of the classes."""
        cdef Scores own = scores_in(scores)
        cdef const double* truths = <const double*>data_of(labels, "float64", own.n_rows)
        cdef const int64_t* weights = <const int64_t*>data_of(integers, "int64", own.n_rows)
        expect(own.n_outputs == (1 if n_classes == 2 else n_classes), "a score for each class")
        cdef int64_t[:, ::1] counts = np.empty((n_classes, 3), np.int64)
        with nogil:
            count_outcomes(self.queue, own, truths, weights, n_classes, &counts[0, 0])
        return counts.base

    def find_ratios(self, DeviceArray scores not None, labels not None, factors, results not None):
        """Write each row's `OutcomeRatio`, whose two rows of `factors` are given."""
        cdef Scores own = scores_in(scores)
        cdef OutcomeRatio ratio
        for i in range(3):
            ratio.above[i], ratio.below[i] = factors[:, i]
        find_ratios(
            self.queue,
            own,
            <const double*>data_of(labels, "float64", own.n_outputs * own.n_rows),
            ratio,
            <double*>data_of(results, "float64", own.n_rows),
        )

    def areas(self, DeviceArray scores not None, labels, weights, int positive):
        """Return the `curves.areas` of one output, for one label against the rest."""
        cdef Scores own = scores_in(scores)
        expect(own.n_outputs == 1 and 0 < own.n_rows < 1ll << 31, "the scores of one output")
        cdef Ranked rows = Ranked(
            own.data,
            <const int32_t*>data_of(labels, "int32", own.n_rows),
            <const int64_t*>data_of(weights, "int64", own.n_rows),
            own.n_rows,
            positive,
        )
        cdef double roc, precision
        with nogil:
            find_areas(self.queue, rows, &roc, &precision)
        return roc, precision

    def deal_cells(
        self,
        DeviceArray codes not None,
        const int64_t[::1] categories not None,
        int64_t n_categories,
        int n_folds,
        uint64_t key,
    ):
        """Return each row's cell, on the GPU, and each category's rows; see `Grouping`.

        `categories` has an entry for each code, and then one for the negative codes.
        """
        cdef DeviceArray of_rows = DeviceArray.empty(codes.shape, np.int32, codes.device)
        cdef Codes given = Codes(
            codes.view.data,
            codes.view.item_size,
            codes.dtype.kind == "i",
            &categories[0],
            categories.shape[0],
        )
        expect(n_categories * n_folds < 1ll << 31, "fewer categories")
        cdef Cells cells = Cells(<int32_t*>of_rows.view.data, len(codes), n_categories, n_folds)
        cdef int64_t[::1] counts = np.empty(n_categories, np.int64)
        with nogil:
            deal_cells(self.queue, given, key, cells, &counts[0])
        return of_rows, counts.base

    def clip_errors(self, scores, targets, double multiple):
        """Return each output's errors, within a multiple of their median size, and as many ones."""
        errors, ones = [DeviceArray.empty(scores.shape, "f8", scores.device) for _ in range(2)]
        cdef int64_t n_rows = scores.shape[1]
        cdef double* rows[4]
        for output in range(len(scores)):
            for i, array in enumerate([scores, targets, errors, ones]):
                rows[i] = <double*>data_of(array[output], "float64", n_rows)
            with nogil:
                clip_errors(self.queue, rows[0], rows[1], n_rows, multiple, rows[2], rows[3])
        return errors, ones

    def largest_term(self, term):
        """Return the largest magnitude of a `Term` over the rows."""
        cdef int64_t n_rows = len(term.gradients)
        cdef Term own = term_of(term, n_rows)
        cdef double largest
        with nogil:
            largest = largest_term(self.queue, own, n_rows)
        return largest

    def sum_terms(self, term, of_rows, int64_t n_categories, int n_folds, int exponent, int bits):
        """Sum by cell a `Term` over 2^exponent, rounded to so many bits."""
        cdef int64_t n_rows = len(of_rows)
        cdef Term own = term_of(term, n_rows)
        cdef Cells cells = Cells(
            <int32_t*>data_of(of_rows, "int32", n_rows), n_rows, n_categories, n_folds
        )
        cdef int64_t[::1] sums = np.empty(n_categories * n_folds, np.int64)
        with nogil:
            sum_terms(self.queue, own, cells, exponent, bits, &sums[0])
        return sums.base
