"""Rows of real numbers as rows of integers whose signed sums keep their signs.

A unit looks only at the sign of ``w . x``, so each row may have its own scale. Integer sums never
drift, and they are the same on every processor. The work is to keep the ties that a row has and
to add none.
"""

from libc.math cimport fabs, floor, fmax, fmin, frexp, ldexp, rint, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport llabs

import numpy as np

cdef enum:
    MAX_TIERS = 4

cdef double EPS32 = 2.0 ** -23
cdef double EPS64 = 2.0 ** -52


cdef double largest(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double top = 0
    cdef Py_ssize_t i
    for i in range(n):
        if fabs(x[i]) > top:
            top = fabs(x[i])
    return top


cdef double norm(const double* x, Py_ssize_t n, double unit) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += (x[i] / unit) * (x[i] / unit)
    return sqrt(total)


cdef double denominator(
    const double* x, Py_ssize_t n, double origin, double span, double tolerance, double most
) noexcept nogil:
    """Return the least D that makes each ``D (x - origin) / span`` an integer, or 0."""
    cdef double common = 1, value, rest, q, q_before
    cdef Py_ssize_t i
    for i in range(n):
        value = fabs(x[i] - origin) / span * common
        rest = value - floor(value)
        q, q_before = 1, 0
        # The denominators q of the continued fraction of `value`.
        while fabs(value * q - rint(value * q)) > tolerance * common * q:
            if rest == 0:
                return 0
            rest = 1 / rest
            q, q_before = floor(rest) * q + q_before, q
            rest -= floor(rest)
            if q * common > most:
                return 0
        common *= q
    return common


cdef int64_t on_grid(
    const double* x, Py_ssize_t n, double unit, double slack, double size, int32_t* out
) noexcept nogil:
    """Write a multiple of ``x / unit`` if that is all integers; return the factor, or 0."""
    cdef Py_ssize_t i
    cdef double factor = floor(size / norm(x, n, unit))
    if factor < 1:
        return 0
    for i in range(n):
        if fabs(x[i] / unit - rint(x[i] / unit)) > slack * fabs(x[i] / unit):
            return 0
    for i in range(n):
        out[i] = <int32_t>(rint(x[i] / unit) * factor)
    return <int64_t>factor


cdef int64_t on_shifted_grid(
    const double* x, Py_ssize_t n, double eps, double size, int32_t* out
) noexcept nogil:
    """Handle integers minus a mean, such as centred pixels, which tie when the weights sum to 0.

    Return a common factor; or -1 if the mean had to be rounded; or 0 if the row is not such.
    """
    cdef Py_ssize_t i
    cdef double low = x[0], high = x[0], tolerance, steps, unit, slack, parts
    cdef int64_t factor, origin, total = 0
    for i in range(n):
        low, high = fmin(low, x[i]), fmax(high, x[i])
    if low == high:
        return 0
    for i in range(n):
        if 0 < fabs(x[i]) < 1e-5 * (high - low):
            return 0  # the grid would swallow this entry
    # A subtraction leaves errors of the size of what was subtracted, which may be long gone.
    tolerance = fmax(4 * eps, 512 * EPS64) * fmax(-low, high) / (high - low)
    steps = denominator(x, n, low, high - low, tolerance, fmin(65536, 0.25 / sqrt(tolerance)))
    if steps == 0 or tolerance > 1e-4:
        return 0
    unit = (high - low) / steps
    # A shift by a simple fraction of a step, as in (pixels / 255 - 0.5), leaves more ties.
    slack = tolerance * steps * (1 + fabs(low) / (high - low))
    parts = denominator(&low, 1, 0, unit, slack, fmin(n, fmax(0.1 / sqrt(slack), 2)))
    factor = <int64_t>(size / norm(x, n, unit) / parts) if parts and slack < 1e-3 else 0
    if factor:
        for i in range(n):
            out[i] = <int32_t>(rint(x[i] / unit * parts) * factor)
        return factor
    factor = (<int64_t>(size / norm(x, n, unit)) - 1) | 1
    if factor < 16:
        return 0
    origin = <int64_t>rint(low / unit * factor)
    for i in range(n):
        total += <int64_t>rint((x[i] - low) / unit)
    if n % 2 == 1 and (total + origin) % 2 == 0:
        origin += 1 if origin < low / unit * factor else -1
    for i in range(n):
        out[i] = <int32_t>(<int64_t>rint((x[i] - low) / unit) * factor + origin)
    return -1


cdef void rounded(const double* x, Py_ssize_t n, double size, int32_t* out) noexcept nogil:
    """Round, and make the sum odd where that breaks no tie: then no signed sum is zero."""
    cdef Py_ssize_t i, j, count
    cdef double top = largest(x, n)
    cdef double scale = size / norm(x, n, top)
    cdef int64_t total = 0, unpaired = 0, chosen, step
    for i in range(n):
        out[i] = <int32_t>rint(x[i] / top * scale)
        total += out[i]
        unpaired ^= llabs(out[i])
    if total % 2 != 0 or unpaired == 0:
        return
    # Equal features can cancel. A magnitude that occurs an odd number of times cannot.
    for i in range(n):
        chosen = llabs(out[i])
        count = 0
        for j in range(n if chosen else 0):
            count += llabs(out[j]) == chosen
        if count % 2 == 1:
            step = 1 if fabs(x[i]) / top * scale >= chosen else -1
            for j in range(n):
                if llabs(out[j]) == chosen:
                    out[j] += step if out[j] > 0 else -step
            return


cdef int64_t on_any_grid(
    const double* x, Py_ssize_t n, double eps, double size, int32_t* out
) noexcept nogil:
    """Return what ``on_shifted_grid`` does, for a row that is not all zeros."""
    cdef double top = largest(x, n), steps, unit
    cdef int64_t factor = 0
    if 1 <= top <= size:
        factor = on_grid(x, n, 1, 0, size, out)
    if factor == 0:
        steps = denominator(x, n, 0, top, 2 * eps, 0.125 / sqrt(eps))
        if steps:
            factor = on_grid(x, n, top / steps, 4 * eps, size, out)
    unit = 0.1
    while factor == 0 and unit <= top <= unit * 2 ** 18:  # decimals, even in single precision
        factor = on_grid(x, n, unit, 2 * eps, size, out)
        unit /= 10
    if factor == 0:
        factor = on_shifted_grid(x, n, eps, size, out)
    return factor


cdef int64_t convert(
    double* x, Py_ssize_t n, double eps, double size, int32_t* out, int tiers_left
) noexcept nogil:
    """Write integers of Euclidean norm near ``size``; return a factor that they all share.

    ``x`` is followed by room for ``tiers_left`` more rows.
    """
    cdef Py_ssize_t i
    cdef double top = largest(x, n), steps, unit, spread = 0, tier
    cdef double* rest = x + n
    cdef int64_t factor = 0
    cdef int exponent
    if top == 0:
        for i in range(n):
            out[i] = 0
        return <int64_t>size

    factor = on_any_grid(x, n, eps, size, out)
    if factor:
        return max(factor, 1)
    frexp(top * norm(x, n, top) / size, &exponent)
    factor = on_grid(x, n, ldexp(1, exponent), 0, size, out)
    if factor:
        return factor

    # Large entries on a coarse grid can cancel, and then the rest decides, however small it is.
    # So the gap between the two tiers may shrink until both fit.
    steps = denominator(x, n, 0, top, 1e-5, 64) if tiers_left else 0
    if steps:
        unit = top / steps
        for i in range(n):
            rest[i] = x[i] - unit * rint(x[i] / unit)
            if fabs(rest[i]) <= 4 * EPS64 * fabs(x[i]):
                rest[i] = 0
            spread += fabs(rest[i])
        tier = floor(size / (norm(x, n, unit) + 1))
        if spread < unit / 2 and tier > 64 * n:
            convert(rest, n, EPS64, (tier - 2 * n) / sqrt(<double>n), out, tiers_left - 1)
            for i in range(n):
                out[i] += <int32_t>(tier * rint(x[i] / unit))
            return 1

    rounded(x, n, size, out)
    return 1


cdef double copy_row(const double* row, Py_ssize_t n, double* x) noexcept nogil:
    """Copy a row at a harmless scale, and return the precision that it was computed in."""
    cdef double top = largest(row, n), eps = EPS32
    cdef int exponent = 0
    cdef Py_ssize_t i
    if not 1e-100 < top < 1e100:
        frexp(top, &exponent)
    for i in range(n):
        x[i] = ldexp(row[i], -exponent) if exponent else row[i]
        if <float>x[i] != x[i]:
            eps = EPS64
    return eps


def snap(const double[:, ::1] X, double size):
    """Return the rows as integers with the same linear relations, and where that worked."""
    cdef Py_ssize_t n = X.shape[1], row
    cdef int32_t[:, ::1] integers = np.zeros((X.shape[0], n), np.int32)
    cdef uint8_t[::1] found = np.zeros(X.shape[0], np.uint8)
    cdef double[::1] x = np.empty(n)
    cdef double eps
    with nogil:
        for row in range(X.shape[0]):
            eps = copy_row(&X[row, 0], n, &x[0])
            if largest(&x[0], n) > 0:
                found[row] = on_any_grid(&x[0], n, eps, size, &integers[row, 0]) != 0
    return np.asarray(integers), np.asarray(found).view(bool)


def quantize(const double[:, ::1] X, double size):
    """Return the integer rows, and a common factor of each."""
    cdef Py_ssize_t n_rows = X.shape[0], n = X.shape[1], row
    integers = np.empty((n_rows, n), np.int32)
    factors = np.empty(n_rows, np.int32)
    cdef int32_t[:, ::1] integers_view = integers
    cdef int32_t[::1] factors_view = factors
    cdef double[::1] x = np.empty(n * (MAX_TIERS + 1))
    cdef double eps
    with nogil:
        for row in range(n_rows):
            eps = copy_row(&X[row, 0], n, &x[0])
            factors_view[row] = <int32_t>convert(
                &x[0], n, eps, size, &integers_view[row, 0], MAX_TIERS
            )
    return integers, factors
