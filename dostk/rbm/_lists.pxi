# Binary matrices as lists of the rows that a product must add.
#
# Units come in tiles of 64, and a binary matrix is stored as (column tile, sample) words. Real
# samples resemble each other. So each may name an earlier one as its base, and list only where it
# differs: rows to add to the base's sum, then rows to take away. On images that halves the work.

cdef enum:
    TILE = 64
    CHUNK = 128  # the rows that one list covers
    LIST_ROOM = 189  # for a chunk and what spills past it; a List is three cache lines
    # Finding bases pays only if the lists serve this many outputs.
    OUTPUTS_FOR_BASES = 100

cdef uint64_t[256] SET_BITS  # the positions of a byte's set bits, one per byte


cdef struct List:
    uint8_t back  # how many samples back the base lies; 0 if there is none
    uint8_t n_added, count
    uint8_t[LIST_ROOM] rows


cdef void tabulate_set_bits():
    cdef int value, bit, count
    for value in range(256):
        count = 0
        for bit in range(8):
            if value >> bit & 1:
                (<uint8_t*>&SET_BITS[value])[count] = bit
                count += 1


tabulate_set_bits()


cdef inline Py_ssize_t chunks_in(Py_ssize_t n_tiles) noexcept nogil:
    return (n_tiles + 1) >> 1


cdef inline vint bits_per_nibble(vint a) noexcept nogil:
    cdef vint pairs = v_sub(a, v_and(v_right_unsigned(a, 1), v_set(0x55555555)))
    return add_neighbours(pairs, 2, 0x33333333)


cdef inline vint add_neighbours(vint fields, int width, int32_t mask) noexcept nogil:
    return v_add(v_and(fields, v_set(mask)), v_and(v_right_unsigned(fields, width), v_set(mask)))


cdef inline vint differing_bits(const uint64_t* eight, const uint64_t* word) noexcept nogil:
    return bits_per_nibble(v_xor(v_load(<const int32_t*>eight), v_set_pairs(word[0])))


cdef inline int nearest_earlier(
    const uint64_t* words, Py_ssize_t n_tiles, Py_ssize_t stride, int sample
) noexcept nogil:
    """Return how far back in a run of 64 the most similar sample lies; 0 if an empty one is."""
    cdef int32_t[2 * TILE] halves
    cdef int32_t best = 0
    cdef const uint64_t* first
    cdef const uint64_t* second
    cdef Py_ssize_t chunk, tile, eight
    cdef int other
    cdef vint total, nibbles
    for tile in range(2 * chunks_in(n_tiles)):
        best += count_bits(words[min(tile, n_tiles - 1) * stride + sample]) * TILE
    for eight in range((sample + 7) >> 3):
        total = v_set(0)  # in fields of 16 bits
        for chunk in range(chunks_in(n_tiles)):
            first = words + 2 * chunk * stride
            second = words + min(2 * chunk + 1, n_tiles - 1) * stride  # an odd tile counts twice
            nibbles = v_add(differing_bits(first + 8 * eight, first + sample),
                            differing_bits(second + 8 * eight, second + sample))
            total = v_add(
                total, add_neighbours(add_neighbours(nibbles, 4, 0x0f0f0f0f), 8, 0x00ff00ff)
            )
        v_store(halves + eight * LANES, v_pair_sum(total))
    for other in range(sample):
        best = min(best, (halves[2 * other] + halves[2 * other + 1]) * <int>TILE + sample - other)
    return best % TILE


cdef inline Py_ssize_t append_set_bits(
    uint8_t* entries, Py_ssize_t count, uint64_t word, int half
) noexcept nogil:
    cdef uint64_t positions
    cdef int byte
    for byte in range(8):
        positions = SET_BITS[word & 255] + (8 * half + byte) * 0x0808080808080808ULL
        memcpy(entries + count, &positions, 8)
        count += count_bits(word & 255)
        word >>= 8
    return count


cdef void list_sample(
    List* lists, const uint64_t* words, Py_ssize_t n_tiles, Py_ssize_t stride,
    Py_ssize_t n_samples, Py_ssize_t sample, bint with_base,
) noexcept nogil:
    """Fill one column of the (chunk, sample) lists. The base lies in the sample's run of 64."""
    cdef int half, n_halves, place = sample % TILE
    cdef int back = (
        nearest_earlier(words + sample - place, n_tiles, stride, place) if with_base else 0
    )
    cdef Py_ssize_t chunk, count
    cdef const uint64_t* word
    cdef uint64_t[2] own, base
    cdef List* out
    for chunk in range(chunks_in(n_tiles)):
        out, n_halves, count = lists + chunk * n_samples + sample, min(2, n_tiles - 2 * chunk), 0
        for half in range(n_halves):
            word = words + (2 * chunk + half) * stride + sample
            own[half], base[half] = word[0], word[-back] if back else 0
            count = append_set_bits(out.rows, count, own[half] & ~base[half], half)
        out.back, out.n_added = back, count
        if back:
            for half in range(n_halves):
                count = append_set_bits(out.rows, count, base[half] & ~own[half], half)
        out.count = count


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
