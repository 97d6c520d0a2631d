# The sampler's interface. A plan names one unit: (first weight, count, layer, unit).

ctypedef int8_t state_t
ctypedef Net Model


cdef struct Cursor:
    Flip pending, trial
    vint base, test_base  # from `prepare`
    Py_ssize_t first  # the unit's first weight


cdef inline const Hinge* hinge_of(const Guide* guide) noexcept nogil:
    return <const Hinge*>guide


cdef inline void model_begin(
    Net* net, Cursor* cursor, const int32_t* plan, const Guide* guide
) noexcept nogil:
    cdef Hinge errors = error_hinge()
    focus(net, plan[2], plan[3])
    cursor.pending, cursor.first = no_flip(), weight_index(net, plan[2], plan[3])
    cursor.base = prepare(net, 0, net.n_train, hinge_of(guide))
    cursor.test_base = prepare(net, net.test_start, net.test_stop, &errors)


cdef inline vint model_propose(
    Net* net, Cursor* cursor, Py_ssize_t site, const Guide* guide, Proposal* proposal
) noexcept nogil:
    cdef Hinge errors = error_hinge()
    cdef vint weight = v_load8(net.weights + site * LANES), cost
    cursor.trial.source, cursor.trial.change = site - cursor.first, v_negate(weight)
    proposal.value = cursor.trial.change
    cost = try_flip(
        net, 0, net.n_train, hinge_of(guide), cursor.base, &cursor.pending, &cursor.trial
    )
    if net.test_stop > net.test_start:
        proposal.second = try_flip(net, net.test_start, net.test_stop, &errors, cursor.test_base,
                                   &cursor.pending, &cursor.trial)
    elif net.reference != NULL:
        proposal.second = v_add(proposal.second, v_mul(weight, v_set(net.reference[site])))
    return cost


cdef inline void model_commit(
    Net* net, Cursor* cursor, Py_ssize_t site, vmask accepted
) noexcept nogil:
    cdef vint flipped = cursor.trial.change
    cursor.pending.source = cursor.trial.source
    cursor.pending.change = v_select(accepted, flipped, v_set(0))
    v_store8(net.weights + site * LANES, v_select(accepted, flipped, v_negate(flipped)))


cdef inline int model_end(Net* net, Cursor* cursor) except -1 nogil:
    cdef Flip last = cursor.pending  # a copy, so that the cursor's address is never taken
    settle(net, &last)
    return 0


cdef inline int model_refresh(Net* net) except -1 nogil:
    refresh(net)
    return 0


cdef inline vint model_cost(Net* net, const Guide* guide) noexcept nogil:
    return cost_of_rows(net, 0, net.n_train, hinge_of(guide))


cdef vint model_second(Net* net) noexcept nogil:
    cdef Hinge errors = error_hinge()
    cdef vint distance = v_set(0)
    cdef Py_ssize_t i
    if net.reference == NULL:
        return cost_of_rows(net, net.test_start, net.test_stop, &errors)
    for i in range(net.first_weight[net.n_layers]):
        distance = v_sub(distance, v_right(
            v_xor(v_load8(net.weights + i * LANES), v_set(net.reference[i])), 31
        ))
    return distance


cdef inline vint model_exact(Net* net, vint cost, vint* second) noexcept nogil:
    if not net.int16:
        return cost
    if net.reference == NULL:
        second[0] = v_add(second[0], hidden_errors(net, net.test_start, net.test_stop))
    return v_add(cost, hidden_errors(net, 0, net.n_train))
