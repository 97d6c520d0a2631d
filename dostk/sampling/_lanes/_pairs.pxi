# Moves of two sites at once, for models whose sites have two values and that ask for them.
# They cross where the first flip alone would break a constraint that the second mends.

cdef int pair_sweep(
    Model* model, const Walk* walk, Stream* stream, const int32_t* plan, vint* shared_moves
) except -1 nogil:
    """Flip each site of ``plan`` together with a partner. There is no second axis."""
    cdef Chance[<int>LONGEST_PARTIAL_SWEEP] chances
    cdef int32_t[LANES] draws
    cdef Variable variable = variable_of_lanes(walk)
    cdef Cursor cursor
    cdef Proposal proposal
    cdef vfloat current = f_gather(walk.bias, v_load(walk.cell)), proposed
    cdef vint n_moves = v_set(0), cost, zero = v_set(0), taken = zero
    cdef vmask accepted
    cdef Py_ssize_t index, site, partner
    cdef int stage

    draw_chances(chances, plan[1], stream)
    proposal.stream, proposal.second = stream, zero
    model_begin(model, &cursor, plan, &variable.guide)
    for index in range(plan[1]):
        if index % LANES == 0:
            v_store(draws, v_right_unsigned(random_bits(stream), 1))
        site, partner = plan[0] + index, draws[index % LANES] % walk.n_sites
        # Flip the site in all lanes, judge the partner's flip, and undo the first where it failed.
        for stage in range(3):
            cost = model_propose(
                model, &cursor, partner if stage == 1 else site, &variable.guide, &proposal
            )
            accepted = v_less(taken, v_set(1)) if stage else v_less(zero, v_set(1))
            if stage == 1:
                proposed = f_gather(walk.bias, cell_of(&variable, cost, zero, 1))
                accepted = f_less(chances[index].least_gain, f_sub(proposed, current))
                current = f_select(accepted, proposed, current)
                taken = v_select(accepted, v_set(1), zero)
                n_moves = v_add(n_moves, taken)
            model_commit(model, &cursor, partner if stage == 1 else site, accepted)
    shared_moves[0] = n_moves
    return model_end(model, &cursor)
