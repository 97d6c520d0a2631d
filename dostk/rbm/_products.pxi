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
    float* out, const float* table, const uint8_t* lists, Py_ssize_t n_samples,
    Factors factors, bint weighted, int n_vectors,
) noexcept nogil:
    cdef vfloat[VECTORS] total
    cdef vfloat factor
    cdef const float* row
    cdef Py_ssize_t sample, entry, index
    cdef int k
    for sample in range(n_samples):
        for k in range(n_vectors):
            total[k] = f_load(out + k * LANES)
        for entry in range(lists[LIST - 1]):
            index = lists[entry]
            row = table + index * TILE
            if weighted:
                factor = f_set(factors.values[
                    sample * factors.per_sample + (index >> 6) * factors.per_tile
                    + (index & 63) * factors.per_row
                ])
                for k in range(n_vectors):
                    total[k] = f_add(total[k], f_mul(factor, f_load(row + k * LANES)))
            else:
                for k in range(n_vectors):
                    total[k] = f_add(total[k], f_load(row + k * LANES))
        for k in range(n_vectors):
            f_store(out + k * LANES, total[k])
        out += TILE
        lists += LIST


cdef void add_product(
    float* out, const float* table, const uint8_t* lists, Py_ssize_t n_chunks,
    Py_ssize_t list_stride, Py_ssize_t n_samples, Factors factors, int n_vectors,
) noexcept nogil:
    """Add to one tile of ``n_samples`` outputs. The branches fix the loops at compile time."""
    cdef Py_ssize_t _chunk
    for _chunk in range(n_chunks):
        if factors.values != NULL:
            add_active_rows(out, table, lists, n_samples, factors, True, 4)
            factors.values += 2 * factors.per_tile
        elif n_vectors == 1:
            add_active_rows(out, table, lists, n_samples, factors, False, 1)
        elif n_vectors == 2:
            add_active_rows(out, table, lists, n_samples, factors, False, 2)
        else:
            add_active_rows(out, table, lists, n_samples, factors, False, 4)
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
