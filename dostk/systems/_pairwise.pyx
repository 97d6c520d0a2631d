"""Ising and Potts models on any graph. A move reads one site's row of a sparse matrix."""

cimport cython

include "_interface.pxi"


cdef struct Model:
    const int32_t* starts  # of each site's neighbours and couplings
    const int32_t* neighbours
    const int32_t* couplings
    const int32_t* fields
    Py_ssize_t n_sites
    int32_t constant
    int32_t n_states  # 0 for Ising spins, which are -1 or +1
    int8_t* states
    int32_t[LANES] cost


cdef struct Cursor:
    vint cost, proposed, old, new


include "_simple.pxi"


cdef inline vint agreement(vint a, vint b, vint coupling) noexcept nogil:
    return v_and(v_right(v_sub(v_xor(a, b), v_set(1)), 31), coupling)


cdef inline void model_begin(
    Model* model, Cursor* cursor, const int32_t* plan, const Guide* guide
) noexcept nogil:
    cursor.cost = v_load(model.cost)


cdef inline vint model_propose(
    Model* model, Cursor* cursor, Py_ssize_t site, const Guide* guide, Proposal* proposal
) noexcept nogil:
    cdef const int8_t* states = model.states
    cdef vint old = v_load8(states + site * LANES), new, other, coupling
    cdef vint rise = v_set(model.fields[site])
    cdef Py_ssize_t k
    if model.n_states == 0:
        for k in range(model.starts[site], model.starts[site + 1]):
            other = v_load8(states + model.neighbours[k] * LANES)
            rise = v_add_signed(rise, v_set(model.couplings[k]), v_sign(other))
        new = v_sub(v_set(0), old)
        cursor.proposed = v_add_signed(cursor.cost, v_add(rise, rise), v_sign(old))
    else:
        new = other_value(old, model.n_states, proposal.stream)
        for k in range(model.starts[site], model.starts[site + 1]):
            other = v_load8(states + model.neighbours[k] * LANES)
            coupling = v_set(model.couplings[k])
            rise = v_add(rise, agreement(old, other, coupling))
            rise = v_sub(rise, agreement(new, other, coupling))
        cursor.proposed = v_add(cursor.cost, rise)
    cursor.old, cursor.new, proposal.value = old, new, new
    return cursor.proposed


cdef inline void model_commit(
    Model* model, Cursor* cursor, Py_ssize_t site, vmask accepted
) noexcept nogil:
    cursor.cost = v_select(accepted, cursor.proposed, cursor.cost)
    v_store8(model.states + site * LANES, v_select(accepted, cursor.new, cursor.old))


cdef inline int model_end(Model* model, Cursor* cursor) except -1 nogil:
    v_store(model.cost, cursor.cost)
    return 0


cdef int model_refresh(Model* model) except -1 nogil:
    cdef vint cost = v_set(model.constant), own, other, coupling
    cdef Py_ssize_t site, k
    for site in range(model.n_sites):
        own = v_load8(model.states + site * LANES)
        cost = v_sub(cost, v_mul(own, v_set(model.fields[site])))
        for k in range(model.starts[site], model.starts[site + 1]):
            if model.neighbours[k] < site:
                other = v_load8(model.states + model.neighbours[k] * LANES)
                coupling = v_set(model.couplings[k])
                if model.n_states == 0:
                    cost = v_sub(cost, v_mul(v_mul(own, other), coupling))
                else:
                    cost = v_sub(cost, agreement(own, other, coupling))
    v_store(model.cost, cost)
    return 0


include "_walk.pxi"


@cython.final
cdef class Walkers(BaseWalkers):
    cdef const int32_t[::1] starts, neighbours, couplings, fields

    def __init__(self, model, int8_t[:, ::1] states):
        super().__init__(model, states, model.variables.table)
        self.starts, self.neighbours = model.starts, model.neighbours
        self.couplings, self.fields = model.integer_couplings, model.integer_fields
        expect(len(self.starts) - 1 == len(self.fields) == len(states), "sites")
        expect(self.starts[len(states)] == len(self.neighbours) == len(self.couplings), "couplings")
        self.model.starts, self.model.neighbours = &self.starts[0], &self.neighbours[0]
        self.model.couplings, self.model.fields = &self.couplings[0], &self.fields[0]
        self.model.states, self.model.n_states = &states[0, 0], model.n_colours
        self.model.n_sites, self.model.constant = len(states), model.constant
        model_refresh(&self.model)
