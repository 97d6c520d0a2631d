# Products of a binary matrix with a real one, as sums of the rows that are active.
#
# Units come in tiles of 64. A real matrix is stored as (column tile, row, 64), and a binary one as
# (column tile, row) words. 128 rows of one tile fit the first-level cache and serve every sample
# before the next 128 are read. Sums run in the order of the rows on every instruction set.

cdef enum:
    TILE = 64
    VECTORS = 4  # in a tile
    CHUNK = 128
    LIST = CHUNK + 8  # a list of active rows: their numbers as bytes, room to spill, and a count

cdef float[TILE] NO_ROW
cdef uint64_t[256] SET_BITS  # the positions of a byte's set bits, one per byte


cdef void tabulate_set_bits():
    cdef int value, bit, count
    for value in range(256):
        count = 0
        for bit in range(8):
            if value >> bit & 1:
                (<uint8_t*>&SET_BITS[value])[count] = bit
                count += 1


tabulate_set_bits()


cdef struct Factors:
    # The multiplier of row r for sample s, for inputs that are not just 0 or 1:
    # values[s * per_sample + r // 64 * per_tile + r % 64 * per_row]. NULL stands for ones.
    const float* values
    Py_ssize_t per_sample, per_tile, per_row


cdef inline Py_ssize_t chunks_in(Py_ssize_t n_tiles) noexcept nogil:
    return (n_tiles + 1) >> 1


cdef void list_active(
    uint8_t* lists, const uint64_t* words, Py_ssize_t n_tiles, Py_ssize_t stride,
    Py_ssize_t n_samples,
) noexcept nogil:
    """Turn (tile, sample) words into (chunk, sample) lists."""
    cdef Py_ssize_t chunk, sample, half, byte, count
    cdef uint64_t word, positions
    for chunk in range(chunks_in(n_tiles)):
        for sample in range(n_samples):
            count = 0
            for half in range(min(2, n_tiles - 2 * chunk)):
                word = words[(2 * chunk + half) * stride + sample]
                for byte in range(8):
                    positions = SET_BITS[word & 255] + (8 * half + byte) * 0x0808080808080808ULL
                    memcpy(lists + count, &positions, 8)
                    count += count_bits(word & 255)
                    word >>= 8
            lists[LIST - 1] = count
            lists += LIST


cdef inline void add_active_rows(
    float* out, const float* table, const uint8_t* lists, Py_ssize_t n_samples, int n_vectors,
    const float* coming,
) noexcept nogil:
    """Add rows two at a time, which halves the chain of additions that wait for each other."""
    cdef vfloat[VECTORS] total
    cdef const float* first
    cdef const float* second
    cdef const float* odd_one[2]
    cdef Py_ssize_t sample, pair, count
    cdef int k
    odd_one[0] = NO_ROW
    for sample in range(n_samples):
        for k in range(2 * VECTORS):
            prefetch(coming + (sample & 63) * 2 * TILE + k * LANES, 0, 2)
        count = lists[LIST - 1]
        odd_one[1] = table + lists[count & ~1] * TILE
        first = odd_one[count & 1]  # a branch here would be mispredicted half of the time
        for k in range(n_vectors):
            total[k] = f_add(f_load(out + k * LANES), f_load(first + k * LANES))
        for pair in range(count >> 1):
            first, second = table + lists[2 * pair] * TILE, table + lists[2 * pair + 1] * TILE
            for k in range(n_vectors):
                total[k] = f_add(
                    total[k], f_add(f_load(first + k * LANES), f_load(second + k * LANES))
                )
        for k in range(n_vectors):
            f_store(out + k * LANES, total[k])
        out += TILE
        lists += LIST


cdef inline void add_weighted_rows(
    float* out, const float* table, const uint8_t* lists, Py_ssize_t n_samples, Factors factors
) noexcept nogil:
    cdef vfloat[VECTORS] total
    cdef vfloat factor
    cdef Py_ssize_t sample, entry, index
    cdef int k
    for sample in range(n_samples):
        for k in range(VECTORS):
            total[k] = f_load(out + k * LANES)
        for entry in range(lists[LIST - 1]):
            index = lists[entry]
            factor = f_set(factors.values[
                sample * factors.per_sample + (index >> 6) * factors.per_tile
                + (index & 63) * factors.per_row
            ])
            for k in range(VECTORS):
                total[k] = f_add(total[k], f_mul(factor, f_load(table + index * TILE + k * LANES)))
        for k in range(VECTORS):
            f_store(out + k * LANES, total[k])
        out += TILE
        lists += LIST


cdef void add_product(
    float* out, const float* table, const uint8_t* lists, Py_ssize_t n_chunks,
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
            add_active_rows(out, table, lists, n_samples, 1, coming)
        elif n_vectors == 2:
            add_active_rows(out, table, lists, n_samples, 2, coming)
        else:
            add_active_rows(out, table, lists, n_samples, 4, coming)
        table += CHUNK * TILE
        lists += list_stride * LIST


cdef void transpose_bits(uint64_t* out, const uint64_t* words) noexcept nogil:
    """Transpose 64 words, by swapping ever smaller off-diagonal blocks."""
    cdef uint64_t mask = 0xffffffffULL, swapped
    cdef Py_ssize_t size = 32, block, row
    memcpy(out, words, TILE * sizeof(uint64_t))
    while size:
        for block in range(32 // size):
            for row in range(2 * size * block, 2 * size * block + size):
                swapped = ((out[row] >> size) ^ out[row + size]) & mask
                out[row] ^= swapped << size
                out[row + size] ^= swapped
        size >>= 1
        mask ^= mask << size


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
