"""The free energy of an RBM's visible units: -b . v - sum of softplus(c + v W).

The hidden units' inputs are integers, so they never drift, and the cost depends on the state alone.
"""

cimport cython

from dostk._simd.arrays import aligned_zeros

include "_interface.pxi"

cdef enum:
    FACTORS_PER_LOG = 64  # each is at most 2


cdef struct Model:
    Py_ssize_t n_visible, n_hidden
    const int32_t* weights  # (visible, hidden)
    const int32_t* biases  # of the visible units, as costs
    const int32_t* hidden_biases
    int32_t constant
    float input_unit, costs_per_nat, least_total
    int8_t* states
    int32_t* inputs  # (hidden, LANES)
    int32_t[LANES] cost, linear


cdef struct Cursor:
    vint cost, proposed, linear, change, pending
    Py_ssize_t pending_site


include "_simple.pxi"


cdef inline vint hidden_cost(
    const Model* given, Py_ssize_t site, vint change, Py_ssize_t pending_site, vint pending
) noexcept nogil:
    """Apply the pending change to the inputs; return their cost if ``site`` changed too."""
    cdef Model model = given[0]
    cdef const int32_t* old = model.weights + pending_site * model.n_hidden
    cdef const int32_t* new = model.weights + site * model.n_hidden
    cdef vsign applied = v_sign(pending), tried = v_sign(change)
    cdef vfloat total = f_set(-model.least_total), product, x, zero = f_set(0)
    cdef vint value
    cdef Py_ssize_t start = 0, unit
    while start < model.n_hidden:
        product = f_set(1)
        for unit in range(start, min(start + FACTORS_PER_LOG, model.n_hidden)):
            value = v_add_signed(v_load(model.inputs + unit * LANES), v_set(old[unit]), applied)
            v_store(model.inputs + unit * LANES, value)
            value = v_add_signed(value, v_set(new[unit]), tried)
            x = f_mul(f_from_int(value), f_set(model.input_unit))
            total = f_add(total, f_max(x, zero))
            product = f_mul(product, f_add(f_set(1), f_exp(f_sub(zero, f_abs(x)))))
        total = f_add(total, f_log(product))
        start += FACTORS_PER_LOG
    return v_from_float(f_mul(total, f_set(-model.costs_per_nat)))


cdef inline void model_begin(
    Model* model, Cursor* cursor, const int32_t* plan, const Guide* guide
) noexcept nogil:
    cursor.cost, cursor.linear = v_load(model.cost), v_load(model.linear)
    cursor.pending, cursor.pending_site = v_set(0), 0


cdef inline vint model_propose(
    Model* model, Cursor* cursor, Py_ssize_t site, const Guide* guide, Proposal* proposal
) noexcept nogil:
    cursor.change = v_sub(v_set(1), v_left(v_load8(model.states + site * LANES), 1))
    proposal.value = v_right(v_add(cursor.change, v_set(1)), 1)
    cursor.proposed = v_add(
        v_add_signed(cursor.linear, v_set(-model.biases[site]), v_sign(cursor.change)),
        hidden_cost(model, site, cursor.change, cursor.pending_site, cursor.pending),
    )
    return cursor.proposed


cdef inline void model_commit(
    Model* model, Cursor* cursor, Py_ssize_t site, vmask accepted
) noexcept nogil:
    cdef int8_t* state = model.states + site * LANES
    cursor.pending, cursor.pending_site = v_select(accepted, cursor.change, v_set(0)), site
    cursor.linear = v_add_signed(cursor.linear, v_set(-model.biases[site]), v_sign(cursor.pending))
    cursor.cost = v_select(accepted, cursor.proposed, cursor.cost)
    v_store8(state, v_add(v_load8(state), cursor.pending))


cdef inline int model_end(Model* model, Cursor* cursor) except -1 nogil:
    hidden_cost(model, 0, v_set(0), cursor.pending_site, cursor.pending)
    v_store(model.cost, cursor.cost)
    v_store(model.linear, cursor.linear)
    return 0


cdef int model_refresh(Model* model) except -1 nogil:
    cdef vint linear = v_set(model.constant)
    cdef int32_t* inputs = model.inputs
    cdef const int32_t* weights
    cdef vsign on
    cdef Py_ssize_t site, unit, n_hidden = model.n_hidden
    for unit in range(n_hidden):
        v_store(inputs + unit * LANES, v_set(model.hidden_biases[unit]))
    for site in range(model.n_visible):
        on, weights = v_sign(v_load8(model.states + site * LANES)), model.weights + site * n_hidden
        linear = v_add_signed(linear, v_set(-model.biases[site]), on)
        for unit in range(n_hidden):
            v_store(inputs + unit * LANES,
                    v_add_signed(v_load(inputs + unit * LANES), v_set(weights[unit]), on))
    v_store(model.linear, linear)
    v_store(model.cost, v_add(linear, hidden_cost(model, 0, v_set(0), 0, v_set(0))))
    return 0


include "_walk.pxi"


@cython.final
cdef class Walkers(BaseWalkers):
    cdef const int32_t[:, ::1] weights
    cdef const int32_t[::1] biases, hidden_biases
    cdef int32_t[:, ::1] inputs

    def __init__(self, model, int8_t[:, ::1] states):
        super().__init__(model, states, model.variables.table)
        self.weights, self.biases = model.integer_weights, model.integer_visible_biases
        self.hidden_biases = model.integer_hidden_biases
        expect(len(self.weights) == len(self.biases) == len(states), "weights")
        expect(self.weights.shape[1] == len(self.hidden_biases), "weights")
        self.inputs = aligned_zeros((self.weights.shape[1], LANES), np.int32)

        cdef Model* own = &self.model
        own.n_visible, own.n_hidden = len(states), len(self.inputs)
        own.states, own.inputs = &states[0, 0], &self.inputs[0, 0]
        own.hidden_biases, own.constant = &self.hidden_biases[0], model.constant
        own.weights, own.biases = &self.weights[0, 0], &self.biases[0]
        own.input_unit, own.costs_per_nat = model.input_unit, 1 / model.levels.unit
        own.least_total = model.least_total
        model_refresh(own)
