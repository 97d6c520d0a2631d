"""Ising and Potts models on any graph. A move reads one site's row of a sparse matrix.

With a ``synchrony``, the sites are bits, and the cost has a further term by the number that are on.
"""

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
    const int32_t* synchrony  # or NULL
    int32_t[LANES] cost, n_on


cdef struct Cursor:
    vint cost, proposed, old, new, n_on


include "_simple.pxi"


cdef inline vint agreement(vint a, vint b, vint coupling) noexcept nogil:
    return v_and(v_right(v_sub(v_xor(a, b), v_set(1)), 31), coupling)


cdef inline vint field_at(const Model* model, Py_ssize_t site) noexcept nogil:
    cdef vint field = v_set(model.fields[site]), other
    cdef Py_ssize_t k
    for k in range(model.starts[site], model.starts[site + 1]):
        other = v_load8(model.states + model.neighbours[k] * LANES)
        field = v_add_signed(field, v_set(model.couplings[k]), v_sign(other))
    return field


cdef inline void model_begin(
    Model* model, Cursor* cursor, const int32_t* plan, const Guide* guide
) noexcept nogil:
    cursor.cost, cursor.n_on = v_load(model.cost), v_load(model.n_on)


cdef inline vint model_propose(
    Model* model, Cursor* cursor, Py_ssize_t site, const Guide* guide, Proposal* proposal
) noexcept nogil:
    cdef const int8_t* states = model.states
    cdef vint old = v_load8(states + site * LANES), new, other, coupling
    cdef vint rise = v_set(0)
    cdef Py_ssize_t k
    if model.n_states == 0:
        rise = field_at(model, site)
        if model.synchrony == NULL:
            new = v_sub(v_set(0), old)
            rise = v_add_signed(v_set(0), v_add(rise, rise), v_sign(old))
        else:
            new = v_xor(old, v_set(1))
            other = v_sub(v_gather(model.synchrony, cursor.n_on),
                          v_gather(model.synchrony, v_add(cursor.n_on, v_sub(new, old))))
            rise = v_add_signed(other, rise, v_sign(v_sub(old, new)))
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
    cdef vint value = v_select(accepted, cursor.new, cursor.old)
    v_store8(model.states + site * LANES, value)
    if model.synchrony != NULL:
        cursor.n_on = v_add(cursor.n_on, v_sub(value, cursor.old))


cdef inline int model_end(Model* model, Cursor* cursor) except -1 nogil:
    v_store(model.cost, cursor.cost)
    v_store(model.n_on, cursor.n_on)
    return 0


cdef int model_refresh(Model* model) except -1 nogil:
    cdef vint cost = v_set(model.constant), n_on = v_set(0), own, other, coupling
    cdef Py_ssize_t site, k
    for site in range(model.n_sites):
        own = v_load8(model.states + site * LANES)
        cost, n_on = v_sub(cost, v_mul(own, v_set(model.fields[site]))), v_add(n_on, own)
        for k in range(model.starts[site], model.starts[site + 1]):
            if model.neighbours[k] < site:
                other = v_load8(model.states + model.neighbours[k] * LANES)
                coupling = v_set(model.couplings[k])
                if model.n_states == 0:
                    cost = v_sub(cost, v_mul(v_mul(own, other), coupling))
                else:
                    cost = v_sub(cost, agreement(own, other, coupling))
    if model.synchrony != NULL:
        cost = v_sub(cost, v_gather(model.synchrony, n_on))
    v_store(model.cost, cost)
    v_store(model.n_on, n_on)
    return 0


include "_walk.pxi"


@cython.final
cdef class Walkers(BaseWalkers):
    cdef const int32_t[::1] starts, neighbours, couplings, fields, synchrony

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
        self.synchrony, self.model.synchrony = model.integer_synchrony, NULL
        if self.synchrony is not None:
            expect(len(self.synchrony) == len(states) + 1, "a synchrony")
            self.model.synchrony = &self.synchrony[0]
        model_refresh(&self.model)

    cdef int sweep(
        self, const Walk* walk, Stream* stream, const int32_t* plan, vint* second, vint* n_moves,
        const float* beta,
    ) except -1 nogil:
        """On a lattice, a move would wait for the last one's spin if sites were taken in turn."""
        if self.model.n_states or self.model.synchrony != NULL:
            return partial_sweep(&self.model, walk, stream, plan, second, n_moves, beta, True)
        # The compiler can tell from copies which branches the loop need not have.
        cdef Model spins = self.model
        cdef Walk plain = walk[0]
        spins.n_states, spins.synchrony, plain.n_values, plain.n_variables = 0, NULL, 1, 1
        if beta == NULL:
            partial_sweep(&spins, &plain, stream, plan, second, n_moves, NULL, True)
        else:
            partial_sweep(&spins, &plain, stream, plan, second, n_moves, beta, True)
        v_store(self.model.cost, v_load(spins.cost))
        return 0
