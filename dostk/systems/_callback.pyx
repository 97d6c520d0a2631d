"""A user's energy, called for all sixteen walkers at once: in Python, or through a pointer."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport NAN, fabs

include "_interface.pxi"

cdef extern from *:
    """
    /* Rounds and clips in a form that the compiler turns into vector instructions. */
    static inline int to_costs(
        int32_t *costs, const double *energies, double origin, double scale, double top
    ) {
        int64_t flaws = 0;
        for (int k = 0; k < LANES; k++) {
            double x = (energies[k] - origin) * scale + 0.5;
            flaws |= !(energies[k] - energies[k] == 0);
            x = x > 0 ? x : 0;
            costs[k] = (int32_t)(x < top ? x : top);
        }
        return flaws;
    }
    """
    bint to_costs(int32_t*, const double*, double, double, double) nogil

ctypedef void (*Energy)(const int8_t*, Py_ssize_t, Py_ssize_t, double*, void*) noexcept nogil
ctypedef void (*Delta)(
    const int8_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t, const int8_t*, double*, void*
) noexcept nogil


cdef struct Model:
    Py_ssize_t n_sites
    int32_t n_states
    Energy energy  # NULL for a Python function, as is the next
    Delta delta
    void* energy_data
    void* delta_data
    bint has_delta, failed
    void* caller
    double origin, scale, top, tolerance
    int8_t* states
    int8_t* rows  # the states again, as (LANES, n_sites)
    int8_t[LANES] values  # proposed
    double[LANES] energies, proposed
    int32_t[LANES] cost, proposed_cost


cdef struct Cursor:
    bint ends_sweep


include "_simple.pxi"


@cython.final
cdef class Caller:
    """The way from the kernel to Python, which holds an exception until it can be raised."""

    cdef object model, rows, error

    cdef void call(self, Model* own, Py_ssize_t site, double* out) noexcept:
        """Write the energies, or for a site their changes."""
        cdef const double[::1] result
        try:
            if site < 0:
                result = self.model.energy(self.rows)
            else:
                result = self.model.delta(self.rows, site, <int8_t[:LANES]>own.values)
            expect(len(result) == LANES, "energies")
            memcpy(out, &result[0], LANES * sizeof(double))
        except BaseException as error:
            self.error, own.failed = error, True


cdef inline void evaluate(Model* model, Py_ssize_t site, double* out) noexcept nogil:
    cdef int lane
    for lane in range(LANES):
        out[lane] = NAN  # which stays if a compiled function fails
    if model.failed:
        return
    if site < 0 and model.energy != NULL:
        model.energy(model.rows, LANES, model.n_sites, out, model.energy_data)
    elif site >= 0 and model.delta != NULL:
        model.delta(model.rows, LANES, model.n_sites, site, model.values, out, model.delta_data)
    else:
        with gil:
            (<Caller>model.caller).call(model, site, out)


cdef inline void set_column(Model* model, Py_ssize_t site, const int8_t* values) noexcept nogil:
    cdef int8_t* column = model.rows + site
    cdef Py_ssize_t lane, n_sites = model.n_sites
    for lane in range(LANES):
        column[lane * n_sites] = values[lane]


cdef int refresh(Model* model, bint compare) except -1 nogil:
    """Compute the energies anew, so that sums of deltas neither drift nor lie."""
    cdef double[LANES] fresh
    cdef int lane
    evaluate(model, -1, fresh)
    for lane in range(LANES if compare else 0):
        if fabs(fresh[lane] - model.energies[lane]) > model.tolerance + 1e-12 * fabs(fresh[lane]):
            with gil:
                raise ValueError(
                    f"delta disagrees with energy: over one sweep, its changes led to "
                    f"{model.energies[lane]:.10g} where energy gives {fresh[lane]:.10g}. If that "
                    "is rounding, compute both in double precision."
                )
    memcpy(model.energies, fresh, sizeof(fresh))
    model.failed |= to_costs(model.cost, fresh, model.origin, model.scale, model.top)
    return raise_failure(model)


cdef inline int raise_failure(Model* model) except -1 nogil:
    if model.failed:
        with gil:
            raise (<Caller>model.caller).error or ValueError(
                "The compiled energy or delta gave NaN or infinity for a state, or wrote nothing. "
                "Give forbidden states a large, finite energy."
            )
    return 0


cdef inline void model_begin(
    Model* model, Cursor* cursor, const int32_t* plan, const Guide* guide
) noexcept nogil:
    cursor.ends_sweep = plan[0] + plan[1] == model.n_sites


cdef inline vint model_propose(
    Model* model, Cursor* cursor, Py_ssize_t site, const Guide* guide, Proposal* proposal
) noexcept nogil:
    cdef vint old = v_load8(model.states + site * LANES)
    cdef int lane
    proposal.value = other_value(old, model.n_states, proposal.stream)
    v_store8(model.values, proposal.value)
    if model.has_delta:
        evaluate(model, site, model.proposed)
        for lane in range(LANES):
            model.proposed[lane] += model.energies[lane]
    else:
        set_column(model, site, model.values)
        evaluate(model, -1, model.proposed)
    model.failed |= to_costs(
        model.proposed_cost, model.proposed, model.origin, model.scale, model.top
    )
    return v_load(model.proposed_cost)


cdef inline void model_commit(
    Model* model, Cursor* cursor, Py_ssize_t site, vmask accepted
) noexcept nogil:
    cdef int8_t* column = model.states + site * LANES
    cdef int32_t[LANES] taken
    cdef int lane
    v_store8(column, v_select(accepted, v_load8(model.values), v_load8(column)))
    v_store(model.cost, v_select(accepted, v_load(model.proposed_cost), v_load(model.cost)))
    set_column(model, site, column)
    v_store(taken, v_select(accepted, v_set(1), v_set(0)))
    for lane in range(LANES):  # a product, because a branch would be mispredicted
        model.energies[lane] += taken[lane] * (model.proposed[lane] - model.energies[lane])


cdef inline int model_end(Model* model, Cursor* cursor) except -1 nogil:
    raise_failure(model)
    return refresh(model, True) if model.has_delta and cursor.ends_sweep else 0


cdef int model_refresh(Model* model) except -1 nogil:
    cdef Py_ssize_t site
    for site in range(model.n_sites):
        set_column(model, site, model.states + site * LANES)
    return refresh(model, False)


include "_walk.pxi"


cdef void* pointer_of(function) except? NULL:
    """Return the address within a scipy.LowLevelCallable, or NULL for None."""
    if function is None:
        return NULL
    capsule = tuple.__getitem__(function, 0)
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef void* data_of(function) except? NULL:
    return NULL if function is None else PyCapsule_GetContext(tuple.__getitem__(function, 0))


def call_compiled(function, const int8_t[:, ::1] rows, Py_ssize_t site, const int8_t[::1] values):
    """Return a compiled energy of each row or, for a site that is not negative, a delta."""
    cdef double[::1] out = np.full(len(rows), np.nan)
    expect(site < 0 or (site < rows.shape[1] and len(values) == len(rows)), "a move")
    if site < 0:
        (<Energy>pointer_of(function))(
            &rows[0, 0], len(rows), rows.shape[1], &out[0], data_of(function)
        )
    else:
        (<Delta>pointer_of(function))(
            &rows[0, 0], len(rows), rows.shape[1], site, &values[0], &out[0], data_of(function)
        )
    return np.asarray(out)


@cython.final
cdef class Walkers(BaseWalkers):
    cdef Caller caller

    def __init__(self, model, int8_t[:, ::1] states):
        super().__init__(model, states, model.variables.table)
        self.caller = Caller()
        self.caller.model, self.caller.rows = model, np.asarray(states).T.copy()
        cdef int8_t[:, ::1] rows = self.caller.rows
        cdef Model* own = &self.model
        own.n_sites, own.n_states, own.caller = len(states), model.n_states, <void*>self.caller
        own.states, own.rows = &states[0, 0], &rows[0, 0]
        energy, delta = model.compiled
        own.energy, own.energy_data = <Energy>pointer_of(energy), data_of(energy)
        own.delta, own.delta_data = <Delta>pointer_of(delta), data_of(delta)
        own.has_delta, own.tolerance = model.has_delta, model.tolerance
        levels = model.levels
        own.origin, own.scale = levels.origin, 1 / levels.unit
        own.top = (levels.count << levels.shift) - 1
        refresh(own, False)
