# The sampler's interface, over two halves of eight networks. A plan names one unit: (first weight,
# count, layer, unit). A guide's only parameter is its row in the table of clips.

ctypedef int32_t state_t


cdef struct Model:
    Net[2] halves
    Layer[<int>MOST_LAYERS] layers
    const double* clips  # (variables, 4)
    double top  # the largest cost
    Clip[2] ends  # of the variables that the lanes steer by
    int32_t* weights
    Py_ssize_t n_weights
    const int32_t* reference  # NULL unless the second axis is the distance from it
    float sigma, least_log_step, log_step_span  # of Gaussian weights and their steps
    double typical_weight
    int32_t[LANES] pending, trial  # changes of a weight
    double[LANES] totals, errors  # of the last trial


cdef struct Cursor:
    int layer
    Py_ssize_t unit, first, pending_source
    bint by_lines


cdef void choose_clips(const Model* model, const Guide* guide, Clip* ends) noexcept nogil:
    cdef int32_t[LANES] chosen
    cdef const double* row
    cdef Clip* half
    cdef int lane
    v_store(chosen, guide.parameters[0])
    for lane in range(LANES):
        row, half = model.clips + 4 * chosen[lane], ends + lane // HALF
        half.low[lane % HALF], half.high[lane % HALF] = row[0], row[1]
        half.factor[lane % HALF], half.offset[lane % HALF] = row[2], row[3]


cdef inline vint as_costs(const Model* model, const Clip* ends) noexcept nogil:
    cdef int32_t[LANES] costs
    cdef vdouble cost
    cdef int half
    for half in range(2):
        cost = d_mul(d_load(model.totals + half * HALF), d_load(ends[half].factor))
        cost = clip(d_add(cost, d_load(ends[half].offset)), d_set(0), d_set(model.top))
        d_store_int(costs + half * HALF, cost)
    return v_load(costs)


cdef inline vint as_integers(const double* values) noexcept nogil:
    cdef int32_t[LANES] integers
    d_store_int(integers, d_load(values))
    d_store_int(integers + HALF, d_load(values + HALF))
    return v_load(integers)


cdef inline vint differs(vint a, vint b) noexcept nogil:
    return v_select(m_or(v_less(a, b), v_less(b, a)), v_set(1), v_set(0))


cdef inline Change change_of(const int32_t* amounts, Py_ssize_t source, int half) noexcept nogil:
    cdef Change change
    change.source, change.amounts = source, amounts + half * HALF
    return change


cdef inline vint draw_change(const Model* model, vint old, Proposal* proposal) noexcept nogil:
    """Pick any other value; or for Gaussian weights a step whose size is even in its logarithm."""
    cdef const int32_t* values = model.halves[0].values
    cdef Py_ssize_t n_values = model.halves[0].n_values, k
    cdef vint bits, new
    cdef vfloat size, step
    if n_values == 2:
        return v_sub(v_set(values[0] + values[1]), v_add(old, old))
    bits = random_bits(proposal.stream)
    if n_values == 0:
        size = f_add(f_mul(to_uniform(bits), f_set(model.log_step_span)),
                     f_set(model.least_log_step))
        new = v_from_float(f_mul(f_exp(size), f_set(model.sigma)))
        new = v_select(v_less(v_set(0), v_and(bits, v_set(1))), new, v_sub(v_set(0), new))
        step = f_mul(f_from_int(new), f_set(<float>(-0.5) / (model.sigma * model.sigma)))
        proposal.log_ratio = f_mul(step, f_from_int(v_add(v_add(old, old), new)))
        return new
    bits = v_right(v_mul(v_right_unsigned(bits, 8), v_set(n_values - 1)), 24)
    new = old
    for k in range(n_values - 1):
        new = v_select(
            v_less(v_set(k - 1), bits),
            v_select(v_less(v_set(values[k]), old), v_set(values[k]), v_set(values[k + 1])),
            new,
        )
    return v_sub(new, old)


cdef inline void model_begin(
    Model* model, Cursor* cursor, const int32_t* plan, const Guide* guide
) noexcept nogil:
    cdef const Layer* layer = model.layers + plan[2]
    cursor.layer, cursor.unit, cursor.pending_source = plan[2], plan[3], 0
    cursor.first = layer.first_weight + plan[3] * layer.fan_in
    cursor.by_lines = has_lines(model.halves, plan[2])
    focus(model.halves, plan[2], plan[3])
    focus(model.halves + 1, plan[2], plan[3])
    choose_clips(model, guide, model.ends)
    v_store(model.pending, v_set(0))


cdef inline void find_trial_totals(Model* model, int half) noexcept nogil:
    cdef const Net* net = model.halves + half
    d_store(model.totals + half * HALF, training_total(net, net.trial_margins, model.ends + half))
    d_store(model.errors + half * HALF, test_errors(net, net.trial_margins))


cdef inline void try_trial(Model* model, const Cursor* cursor, Py_ssize_t site) noexcept nogil:
    """Change a weight by ``model.trial``, and work out the totals that this would give."""
    cdef int32_t* weight = model.weights + site * LANES
    cdef Py_ssize_t source = site - cursor.first
    cdef Net* net
    cdef int half
    v_store(weight, v_add(v_load(weight), v_load(model.trial)))
    for half in range(2):
        net = model.halves + half
        if cursor.by_lines:
            try_change(net, model.ends + half,
                       change_of(model.pending, cursor.pending_source, half),
                       change_of(model.trial, source, half), model.totals + half * HALF,
                       model.errors + half * HALF)
        else:
            push_unit(net, cursor.layer, cursor.unit, source, model.trial + half * HALF, False)
            find_trial_totals(model, half)


cdef inline vint model_propose(
    Model* model, Cursor* cursor, Py_ssize_t site, const Guide* guide, Proposal* proposal
) noexcept nogil:
    cdef vint old = v_load(model.weights + site * LANES), goal
    cdef vint change = draw_change(model, old, proposal)
    v_store(model.trial, change)
    proposal.value = v_add(old, change)
    try_trial(model, cursor, site)
    if model.reference != NULL:
        goal = v_set(model.reference[site])
        proposal.second = v_add(
            proposal.second, v_sub(differs(v_add(old, change), goal), differs(old, goal))
        )
    elif model.halves[0].n_rows > model.halves[0].n_train:
        proposal.second = as_integers(model.errors)
    return as_costs(model, model.ends)


cdef inline void model_commit(
    Model* model, Cursor* cursor, Py_ssize_t site, vmask accepted
) noexcept nogil:
    cdef int32_t* weight = model.weights + site * LANES
    cdef vint change = v_load(model.trial)
    cdef int half
    v_store(weight, v_sub(v_load(weight), v_select(accepted, v_set(0), change)))
    v_store(model.pending, v_select(accepted, change, v_set(0)))
    cursor.pending_source = site - cursor.first
    if not cursor.by_lines:
        for half in range(2):
            if m_bits(accepted) >> half * HALF & 255:
                push_unit(model.halves + half, cursor.layer, cursor.unit, cursor.pending_source,
                          model.pending + half * HALF, True)


cdef inline int model_end(Model* model, Cursor* cursor) except -1 nogil:
    cdef int half
    for half in range(2 if cursor.by_lines else 0):
        settle(model.halves + half, change_of(model.pending, cursor.pending_source, half))
    return 0


cdef inline int model_refresh(Model* model) except -1 nogil:
    forward(model.halves)
    forward(model.halves + 1)
    return 0


cdef void find_totals(Model* model, const Clip* ends) noexcept nogil:
    cdef int half
    for half in range(2):
        d_store(model.totals + half * HALF,
                training_total(model.halves + half, model.halves[half].margins, ends + half))


cdef inline vint model_cost(Model* model, const Guide* guide) noexcept nogil:
    cdef Clip[2] ends
    choose_clips(model, guide, ends)
    find_totals(model, ends)
    return as_costs(model, ends)


cdef vint model_second(Model* model) noexcept nogil:
    cdef vint distance = v_set(0)
    cdef Py_ssize_t site
    if model.reference == NULL:
        d_store(model.errors, test_errors(model.halves, model.halves[0].margins))
        d_store(model.errors + HALF, test_errors(model.halves + 1, model.halves[1].margins))
        return as_integers(model.errors)
    for site in range(model.n_weights):
        distance = v_add(
            distance, differs(v_load(model.weights + site * LANES), v_set(model.reference[site]))
        )
    return distance


cdef inline vint model_exact(Model* model, vint cost, vint* second) noexcept nogil:
    return cost
