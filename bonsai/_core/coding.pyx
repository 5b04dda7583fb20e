"""Numbering the distinct values of a column in one pass, with a hash table."""

from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport random_hash

import numpy as np

ctypedef fused Bits:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    FIRST_ROOM = 1024
    SLOTS_PER_VALUE = 4


cdef inline int32_t* slot_of(
    uint64_t value, int32_t* slots, uint64_t mask, const uint64_t* distinct
) noexcept nogil:
    """Return the slot with a value's code, or else the free one, of -1, where that belongs."""
    cdef uint64_t at = random_hash(0, value) & mask
    while slots[at] >= 0 and distinct[slots[at]] != value:
        at = (at + 1) & mask
    return slots + at


def code_bits(const Bits[:] values not None):
    """Return each value's code, and the distinct values in the order in which they first come."""
    cdef Py_ssize_t row = 0, code, n_distinct = 0, room = FIRST_ROOM, n = values.shape[0]
    cdef uint64_t mask
    cdef int32_t* slot
    cdef int32_t[::1] slots
    cdef int32_t[::1] codes = np.empty(n, np.int32)
    cdef uint64_t[::1] distinct = np.empty(0, np.uint64)
    while row < n:
        expect(n_distinct < INT32_MAX // 2, "fewer than 2^30 distinct values")
        distinct = np.append(distinct, np.empty(room - n_distinct, np.uint64))
        slots, mask = np.full(SLOTS_PER_VALUE * room, -1, np.int32), SLOTS_PER_VALUE * room - 1
        with nogil:
            for code in range(n_distinct):
                slot_of(distinct[code], &slots[0], mask, &distinct[0])[0] = code
            while row < n and n_distinct < room:
                slot = slot_of(values[row], &slots[0], mask, &distinct[0])
                if slot[0] < 0:
                    slot[0], distinct[n_distinct] = n_distinct, values[row]
                    n_distinct += 1
                codes[row] = slot[0]
                row += 1
        room *= 4
    return np.asarray(codes), np.asarray(distinct)[:n_distinct]
