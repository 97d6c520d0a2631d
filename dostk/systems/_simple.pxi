# What the kernels of systems share. Their only collective variable is the energy, which each keeps
# in `model.cost`, and they have no second axis.

ctypedef int8_t state_t


cdef inline vint other_value(vint old, int32_t n_states, Stream* stream) noexcept nogil:
    """Return any other of the values 0 to ``n_states - 1``. A step is as likely as its inverse."""
    if n_states == 2:
        return v_xor(old, v_set(1))
    cdef vint bits = random_bits(stream), count = v_set(n_states), new
    cdef vint step = v_right(v_mul(v_right_unsigned(bits, 8), v_set(n_states - 1)), 24)
    step = v_add(step, v_set(1))
    new = v_add(old, v_select(v_less(v_set(0), v_and(bits, v_set(1))), step, v_sub(count, step)))
    return v_select(v_less(new, count), new, v_sub(new, count))


cdef inline vint model_cost(Model* model, const Guide* guide) noexcept nogil:
    return v_load(model.cost)


cdef inline vint model_second(Model* model) noexcept nogil:
    return v_set(0)


cdef inline vint model_exact(Model* model, vint cost, vint* second) noexcept nogil:
    return cost
