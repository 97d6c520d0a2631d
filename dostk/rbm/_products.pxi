# Products of a binary matrix with a real one, as sums of the listed rows.
#
# A real matrix is stored as (column tile, row, 64). 128 rows of one tile fit the first-level cache
# and serve every sample before the next 128 are read. Sums run in the same order on every
# instruction set.

cdef enum:
    VECTORS = 4  # in a tile

cdef float[TILE] NO_ROW
cdef float[2] SIGNS = [1, -1]


cdef struct Factors:
    # The multiplier of row r for sample s, for inputs that are not just 0 or 1:
    # values[s * per_sample + r // 64 * per_tile + r % 64 * per_row]. NULL stands for ones.
    const float* values
    Py_ssize_t per_sample, per_tile, per_row


cdef inline void add_listed_rows(
    float* out, const float* table, const List* lists, Py_ssize_t n_samples, int n_vectors,
    const float* coming,
) noexcept nogil:
    """Add rows two at a time, which halves the chain of additions that wait for each other."""
    cdef vfloat[VECTORS] total
    cdef vfloat sign
    cdef const float* first
    cdef const float* second
    cdef const float* odd_one[2]
    cdef Py_ssize_t sample, entry, n_added, count
    cdef int k
    odd_one[0] = NO_ROW
    for sample in range(n_samples):
        for k in range(2 * VECTORS):
            prefetch(coming + (sample & 63) * 2 * TILE + k * LANES, 0, 2)
        n_added, count = lists.n_added, lists.count
        # An unpaired row of each sign comes first. Branches would be mispredicted half of the time.
        odd_one[1] = table + lists.rows[0] * TILE
        first = odd_one[n_added & 1]
        odd_one[1] = table + lists.rows[max(count - 1, 0)] * TILE
        second = odd_one[(count - n_added) & 1]
        for k in range(n_vectors):
            total[k] = f_add(
                f_load(out + k * LANES),
                f_sub(f_load(first + k * LANES), f_load(second + k * LANES)),
            )
        for entry in range(n_added & 1, count - 1, 2):
            first = table + <Py_ssize_t>lists.rows[entry] * TILE
            second = table + <Py_ssize_t>lists.rows[entry + 1] * TILE
            sign = f_set(SIGNS[entry >= n_added])
            for k in range(n_vectors):
                total[k] = f_add_exact_product(
                    total[k], sign, f_add(f_load(first + k * LANES), f_load(second + k * LANES))
                )
        for k in range(n_vectors):
            f_store(out + k * LANES, total[k])
        out += TILE
        lists += 1


cdef inline void add_weighted_rows(
    float* out, const float* table, const List* lists, Py_ssize_t n_samples, Factors factors
) noexcept nogil:
    cdef vfloat[VECTORS] total
    cdef vfloat factor
    cdef Py_ssize_t sample, entry, index
    cdef int k
    for sample in range(n_samples):
        for k in range(VECTORS):
            total[k] = f_load(out + k * LANES)
        for entry in range(lists.count):
            index = lists.rows[entry]
            factor = f_set(factors.values[
                sample * factors.per_sample + (index >> 6) * factors.per_tile
                + (index & 63) * factors.per_row
            ])
            for k in range(VECTORS):
                total[k] = f_add(total[k], f_mul(factor, f_load(table + index * TILE + k * LANES)))
        for k in range(VECTORS):
            f_store(out + k * LANES, total[k])
        out += TILE
        lists += 1


cdef void add_product(
    float* out, const float* table, const List* lists, Py_ssize_t n_chunks,
    Py_ssize_t list_stride, Py_ssize_t n_samples, Factors factors, int n_vectors,
    const float* next_out,
) noexcept nogil:
    """Add to one tile of ``n_samples`` outputs. The branches fix the loops at compile time.

    The table's next chunk is fetched ahead, or ``next_out`` if that is not NULL.
    """
    cdef const float* coming
    cdef Py_ssize_t _chunk
    for _chunk in range(n_chunks):
        coming = table + CHUNK * TILE if next_out == NULL else next_out
        if factors.values != NULL:
            add_weighted_rows(out, table, lists, n_samples, factors)
            factors.values += 2 * factors.per_tile
        elif n_vectors == 1:
            add_listed_rows(out, table, lists, n_samples, 1, coming)
        elif n_vectors == 2:
            add_listed_rows(out, table, lists, n_samples, 2, coming)
        else:
            add_listed_rows(out, table, lists, n_samples, 4, coming)
        table += CHUNK * TILE
        lists += list_stride


cdef inline void add_base(float* out, int back) noexcept nogil:
    """Complete one sample's sum, once those before it are complete."""
    cdef const float* base = out - back * TILE if back else &NO_ROW[0]
    cdef int k
    for k in range(VECTORS):
        f_store(out + k * LANES, f_add(f_load(out + k * LANES), f_load(base + k * LANES)))


cdef inline float tile_dot(const float* a, const float* b) noexcept nogil:
    cdef vfloat total = f_mul(f_load(a), f_load(b))
    cdef int k
    for k in range(1, VECTORS):
        total = f_add(total, f_mul(f_load(a + k * LANES), f_load(b + k * LANES)))
    return f_sum(total)


cdef inline void tile_add(float* out, float factor, const float* a) noexcept nogil:
    cdef int k
    for k in range(VECTORS):
        f_store(out + k * LANES,
                f_add(f_load(out + k * LANES), f_mul(f_set(factor), f_load(a + k * LANES))))
