# The 16-lane vector layer, and a random stream per lane.

from libc.stdint cimport int8_t, int32_t, uint32_t, uint64_t

cdef extern from "vector.h" nogil:
    enum: LANES

    ctypedef struct vint:
        pass
    ctypedef struct vfloat:
        pass
    ctypedef struct vmask:
        pass
    ctypedef struct vsign:  # -1, 0 or +1 in each lane, ready for v_add_signed
        pass

    vint v_set(int32_t)
    vint v_set_pairs(uint64_t)  # the word in every two lanes
    vint v_load(const int32_t*)
    vint v_load8(const int8_t*)
    void v_store(int32_t*, vint)
    void v_store8(int8_t*, vint)
    vint v_add(vint, vint)
    vint v_sub(vint, vint)
    vint v_mul(vint, vint)
    vint v_and(vint, vint)
    vint v_or(vint, vint)
    vint v_xor(vint, vint)
    vint v_min(vint, vint)
    vint v_max(vint, vint)
    vint v_left(vint, int)
    vint v_right(vint, int)
    vint v_right_unsigned(vint, int)
    vint v_right_each(vint, vint)
    int32_t v_sum(vint)  # modulo 2^32
    vsign v_sign(vint)
    vint v_add_signed(vint a, vint b, vsign s)  # a + s * b

    # These read each lane as two 16-bit integers.
    vint v_add16(vint, vint)
    vint v_adds16(vint, vint)  # saturating
    vint v_min16(vint, vint)
    vint v_max16(vint, vint)
    vint v_pair_sum(vint)
    vint v_mul16(vint, vint)

    vmask v_less(vint, vint)
    vmask f_less(vfloat, vfloat)
    vmask m_and(vmask, vmask)
    vmask m_or(vmask, vmask)
    unsigned m_bits(vmask)
    vint v_select(vmask, vint if_set, vint if_clear)
    vfloat f_select(vmask, vfloat if_set, vfloat if_clear)

    vfloat f_set(float)
    vfloat f_load(const float*)
    void f_store(float*, vfloat)
    vfloat f_gather(const float*, vint)
    vint v_gather(const int32_t*, vint)
    vfloat f_add(vfloat, vfloat)
    vfloat f_sub(vfloat, vfloat)
    vfloat f_mul(vfloat, vfloat)
    vfloat f_add_exact_product(vfloat a, vfloat b, vfloat c)  # a + b * c, where b * c is exact
    vfloat f_div(vfloat, vfloat)
    vfloat f_min(vfloat, vfloat)
    vfloat f_max(vfloat, vfloat)
    vfloat f_abs(vfloat)
    vfloat f_from_int(vint)
    vint v_from_float(vfloat)  # toward zero; the value must fit
    vint v_round16(vfloat)  # the nearest integer, which must fit, in the low 16 bits
    float f_sum(vfloat)
    void transpose_square(float* out, int out_stride, const float* square, int stride)
    vfloat f_exp(vfloat)  # the argument is clipped to [-80, 80]
    vfloat f_log(vfloat)
    void split_log(vfloat* x, vfloat* whole)  # the two halves of f_log
    vfloat finish_log(vfloat x, vfloat whole)

    void prefetch "__builtin_prefetch"(const void*, int for_writing, int locality)
    int lowest_bit "__builtin_ctzll"(uint64_t)
    int count_bits "__builtin_popcountll"(uint64_t)


cdef struct Stream:
    vint a, b, c, d


cdef inline Stream load_stream(const uint32_t* state) noexcept nogil:
    cdef const int32_t* words = <const int32_t*>state
    cdef Stream stream
    stream.a = v_load(words)
    stream.b = v_load(words + LANES)
    stream.c = v_load(words + 2 * LANES)
    stream.d = v_load(words + 3 * LANES)
    return stream


cdef inline void store_stream(uint32_t* state, const Stream* stream) noexcept nogil:
    cdef int32_t* words = <int32_t*>state
    v_store(words, stream.a)
    v_store(words + LANES, stream.b)
    v_store(words + 2 * LANES, stream.c)
    v_store(words + 3 * LANES, stream.d)


cdef inline vint v_rotate(vint x, int n) noexcept nogil:
    return v_or(v_left(x, n), v_right_unsigned(x, 32 - n))


cdef inline vint random_bits(Stream* s) noexcept nogil:
    """Step Blackman and Vigna's xoshiro128++ in every lane."""
    cdef vint out = v_add(v_rotate(v_add(s.a, s.d), 7), s.a)
    cdef vint carried = v_left(s.b, 9)
    s.c = v_xor(s.c, s.a)
    s.d = v_xor(s.d, s.b)
    s.b = v_xor(s.b, s.c)
    s.a = v_xor(s.a, s.d)
    s.c = v_xor(s.c, carried)
    s.d = v_rotate(s.d, 11)
    return out


cdef inline vfloat to_uniform(vint bits) noexcept nogil:
    """Map the upper 30 bits to (0, 1]; the two lowest stay free for other use."""
    cdef vint odd = v_or(v_right_unsigned(bits, 1), v_set(1))
    return f_mul(f_from_int(odd), f_set(<float>(1.0 / 2147483648.0)))


cdef inline vfloat random_uniform(Stream* stream) noexcept nogil:
    return to_uniform(random_bits(stream))
