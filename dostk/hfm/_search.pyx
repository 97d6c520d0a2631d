"""The inner loops of the searches for a gauge."""

from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef inline int64_t count_bits(uint64_t word) noexcept nogil:
    # The compiler vectorises this where it may not assume a popcount instruction.
    word -= (word >> 1) & 0x5555555555555555ULL
    word = (word & 0x3333333333333333ULL) + ((word >> 2) & 0x3333333333333333ULL)
    word = (word + (word >> 4)) & 0x0f0f0f0f0f0f0f0fULL
    word += word >> 8
    word += word >> 16
    return (word + (word >> 32)) & 127


def count_on(const uint64_t[:, ::1] columns, const uint64_t[::1] rows, int64_t[::1] counts):
    """Count, for each packed column, the marked rows in which it is on."""
    cdef Py_ssize_t unit, word
    cdef int64_t total
    with nogil:
        for unit in range(columns.shape[0]):
            total = 0
            for word in range(rows.shape[0]):
                total += count_bits(columns[unit, word] & rows[word])
            counts[unit] = total


def best_paths(uint32_t[::1] table, int n_units, Py_ssize_t start, Py_ssize_t stop):
    """Add to each entry from ``stop - 1`` down to ``start`` the best entry with one more digit 2.

    An index has one ternary digit per unit: 0 or 1 if the unit is fixed to that value, 2 if free.
    """
    cdef Py_ssize_t[32] powers
    cdef int[32] digits
    cdef Py_ssize_t index
    cdef uint32_t best
    cdef int unit
    for unit in range(n_units):
        powers[unit] = 3 * powers[unit - 1] if unit else 1
        digits[unit] = (stop - 1) // powers[unit] % 3
    with nogil:
        for index in range(stop - 1, start - 1, -1):
            best = 0
            for unit in range(n_units):
                if digits[unit] != 2:
                    best = max(best, table[index + (2 - digits[unit]) * powers[unit]])
            table[index] += best
            for unit in range(n_units):
                digits[unit] -= 1
                if digits[unit] >= 0:
                    break
                digits[unit] = 2
