# Known states (see _flat/known.py): recognising them, jumping among them, and looking around one.

cdef struct Known:
    Py_ssize_t count
    const uint64_t* keys  # by site
    const uint64_t* hashes  # ascending, and the next three line up with them
    const state_t* states
    const int32_t* cells
    const double* cumulative  # of their weights


cdef inline uint64_t hash_of(
    const state_t* states, Py_ssize_t n_sites, const uint64_t* keys, int lane
) noexcept nogil:
    cdef uint64_t total = 0
    cdef Py_ssize_t site
    for site in range(n_sites):
        total += keys[site] * <uint64_t><int64_t>states[site * LANES + lane]
    return total


cdef inline bint is_known(const Known* known, uint64_t wanted) noexcept nogil:
    cdef Py_ssize_t first = 0, length = known.count
    while length > 1:
        first += (length >> 1) * (known.hashes[first + (length >> 1)] <= wanted)
        length -= length >> 1
    return known.hashes[first] == wanted


cdef inline Py_ssize_t draw_known(const Known* known, uint32_t bits) noexcept nogil:
    cdef double point = (bits + 0.5) / 4294967296.0 * known.cumulative[known.count - 1]
    cdef Py_ssize_t first = 0, length = known.count
    while length > 1:
        first += (length >> 1) * (known.cumulative[first + (length >> 1) - 1] <= point)
        length -= length >> 1
    return first


cdef inline void put_state(
    state_t* states, Py_ssize_t n_sites, const state_t* state, int lane
) noexcept nogil:
    cdef Py_ssize_t site
    for site in range(n_sites):
        states[site * LANES + lane] = state[site]


cdef inline void note_state(const Walk* walk, uint64_t hashed, int lane) noexcept nogil:
    """Leave a state for the next search in the slot of its hash, unless a rarer one is there."""
    cdef Py_ssize_t slot = (hashed >> 40) % walk.n_notes
    cdef int32_t* note = walk.notes + 4 * slot
    if note[0] < 0 or walk.bias[walk.cell[lane]] >= walk.bias[note[0]]:
        note[0], note[1] = walk.cell[lane], lane
        note[2], note[3] = walk.replica[lane], walk.excursion[lane]
        copy_state(walk.noted + slot * walk.n_sites, walk, lane)


cdef int jump(Model* model, const Walk* walk, const Known* known, Stream* stream) except -1 nogil:
    """Move each walker that steers by the energy from a known state to any, by their weights.

    That is a heat bath within the set, so it keeps detailed balance. Return whether any moved.
    """
    cdef int32_t[LANES] bits
    cdef Py_ssize_t target
    cdef uint64_t hashed
    cdef int lane
    cdef bint moved = False
    v_store(bits, random_bits(stream))
    for lane in range(LANES):
        if walk.variable[lane] or not walk.listed[walk.cell[lane]]:
            continue
        hashed = hash_of(walk.states, walk.n_sites, known.keys, lane)
        if not is_known(known, hashed):
            if walk.n_notes:
                note_state(walk, hashed, lane)
        elif lane >= N_PLAIN_LANES:
            target = draw_known(known, bits[lane])
            put_state(walk.states, walk.n_sites, known.states + target * walk.n_sites, lane)
            walk.cell[lane], moved = known.cells[target], True
    if moved:
        model_refresh(model)
    return moved


cdef int look_around(
    Model* model, Stream* stream, const int32_t* plan, const Variable* variable, int32_t n_values,
    vint second, int32_t* cells, state_t* values,
) except -1 nogil:
    """Write the cell that a move at each site of ``plan`` leads to, and the site's new value."""
    cdef int32_t[LANES] new
    cdef Cursor cursor
    cdef Proposal proposal
    cdef vint cost
    cdef Py_ssize_t site
    cdef int lane
    proposal.stream = stream
    model_begin(model, &cursor, plan, &variable.guide)
    for site in range(plan[0], plan[0] + plan[1]):
        proposal.second = second
        cost = model_propose(model, &cursor, site, &variable.guide, &proposal)
        model_commit(model, &cursor, site, v_less(cost, cost))
        v_store(cells + site * LANES, cell_of(variable, cost, proposal.second, n_values))
        v_store(new, proposal.value)
        for lane in range(LANES):
            values[site * LANES + lane] = <state_t>new[lane]
    return model_end(model, &cursor)
