# Products with a matrix that is rounded to 16 bits, which doubles the lanes. Wide layers train so.
#
# A row of a tile is 32 words, and word k holds columns k and k + 32. A list's sum saturates.

cdef enum:
    WORDS = TILE // 2
    STEPS_PER_WEIGHT = 512  # so a weight counts up to ±32, and the sum of a list up to ±64
    STEPS_PER_TERM = 255  # of a gradient's terms, of which a list has at most 128

cdef int32_t[2] SIGNS16 = [0x10001, -1]


cdef inline vint rounded(const float* values, float steps) noexcept nogil:
    cdef vfloat scaled = f_mul(f_load(values), f_set(steps))
    return v_round16(f_min(f_max(scaled, f_set(-16383)), f_set(16383)))


cdef inline void round_row(int32_t* out, const float* row, float steps) noexcept nogil:
    cdef int k
    for k in range(0, WORDS, 16):
        v_store(out + k, v_or(rounded(row + k, steps), v_left(rounded(row + WORDS + k, steps), 16)))


cdef inline void round_weights(int32_t* out, int32_t* turned, const float* block) noexcept nogil:
    """Round 64 x 64 weights, and their transpose."""
    cdef int32_t[WORDS * TILE] words
    cdef vint[2][2] quarters
    cdef int row, k, i, j
    for row in range(WORDS):
        for k in range(0, WORDS, 16):
            for i in range(2):
                for j in range(2):
                    quarters[i][j] = rounded(
                        block + (row + i * WORDS) * TILE + k + j * WORDS, STEPS_PER_WEIGHT
                    )
            for i in range(2):
                v_store(out + (row + i * WORDS) * WORDS + k,
                        v_or(quarters[i][0], v_left(quarters[i][1], 16)))
                v_store(words + row * TILE + k + i * WORDS,
                        v_or(quarters[0][i], v_left(quarters[1][i], 16)))
    for row in range(0, WORDS, 16):
        for k in range(0, TILE, 16):
            transpose_square(<float*>turned + k * WORDS + row, WORDS,
                             <float*>words + row * TILE + k, TILE)


cdef inline void add_steps(float* out, vint count, float step) noexcept nogil:
    f_store(out, f_add(f_load(out), f_mul(f_from_int(count), f_set(step))))


cdef inline void add_rounded_rows(
    float* out, const int32_t* table, const List* lists, Py_ssize_t n_samples, float step,
    const char* coming,
) noexcept nogil:
    """As ``add_listed_rows``."""
    cdef vint[2] total
    cdef vint sign
    cdef const int32_t* first
    cdef const int32_t* second
    cdef const int32_t* odd_one[2]
    cdef Py_ssize_t sample, entry, n_added, count
    cdef int k
    odd_one[0] = <const int32_t*>NO_ROW
    for sample in range(n_samples):
        for k in range(4):
            prefetch(coming + (sample & 63) * 256 + k * 64, 0, 2)
        n_added, count = lists.n_added, lists.count
        odd_one[1] = table + lists.rows[0] * WORDS
        first = odd_one[n_added & 1]
        odd_one[1] = table + lists.rows[max(count - 1, 0)] * WORDS
        second = odd_one[(count - n_added) & 1]
        for k in range(2):
            total[k] = v_add16(
                v_load(first + k * LANES), v_mul16(v_set(-1), v_load(second + k * LANES))
            )
        for entry in range(n_added & 1, count - 1, 2):
            first = table + <Py_ssize_t>lists.rows[entry] * WORDS
            second = table + <Py_ssize_t>lists.rows[entry + 1] * WORDS
            sign = v_set(SIGNS16[entry >= n_added])
            for k in range(2):
                total[k] = v_adds16(total[k], v_mul16(
                    sign, v_add16(v_load(first + k * LANES), v_load(second + k * LANES))
                ))
        for k in range(2):
            add_steps(out + k * LANES, v_right(v_left(total[k], 16), 16), step)
            add_steps(out + WORDS + k * LANES, v_right(total[k], 16), step)
        out += TILE
        lists += 1


cdef void add_rounded_product(
    float* out, const int32_t* table, const List* lists, Py_ssize_t n_chunks,
    Py_ssize_t list_stride, Py_ssize_t n_samples, float step, const float* next_out,
) noexcept nogil:
    cdef const char* coming
    cdef Py_ssize_t _chunk
    for _chunk in range(n_chunks):
        coming = <const char*>(table + CHUNK * WORDS) if next_out == NULL else <const char*>next_out
        add_rounded_rows(out, table, lists, n_samples, step, coming)
        table += CHUNK * WORDS
        lists += list_stride
