# The template of the walk under a frozen bias; _interface.pxi says what a model supplies.
#
# A walker is a state and the collective variable that it steers by (see variables.py). After each
# partial sweep of Metropolis moves it is recorded, and draws its variable anew in proportion to
# exp(bias).

cdef struct Variable:
    Guide guide
    vint offset, shift, last, start


cdef struct Walk:
    const int32_t* variables
    int n_variables
    bint by_level  # whether an annealed weight depends on the level, not on the cost itself
    int32_t n_values
    Py_ssize_t n_energy_cells, n_sites
    state_t* states
    # Tables and Block document the rest.
    const float* bias
    const int32_t* landmarks
    const int32_t* ranks
    const int32_t* listed  # NULL if there are no jumps
    const float* keep_weights
    int32_t* variable
    int32_t* cell
    int32_t* energy_cell
    int32_t* passed
    int32_t* excursion
    const int32_t* replica
    int32_t* stamps
    int64_t* trips
    int32_t* kept_rank
    state_t* kept
    double* kept_mass
    double* visits
    double* moves
    float* visit_weight
    int64_t* miscounted
    Py_ssize_t n_notes
    state_t* noted
    int32_t* notes
    int part_shift  # the next four are NULL unless the levels have parts
    double* part_visits
    double* part_moments
    state_t* extremes
    int32_t* extreme_costs


cdef inline Variable as_variable(const vint* columns) noexcept nogil:
    cdef Variable variable
    cdef int column
    for column in range(N_PARAMETERS):
        variable.guide.parameters[column] = columns[column]
    variable.offset, variable.shift = columns[<int>OFFSET], columns[<int>SHIFT]
    variable.last, variable.start = columns[<int>LAST], columns[<int>START]
    return variable


cdef inline Variable variable_number(const int32_t* table, int index) noexcept nogil:
    cdef vint[<int>N_COLUMNS] columns
    cdef int column
    for column in range(N_COLUMNS):
        columns[column] = v_set(table[index * N_COLUMNS + column])
    return as_variable(columns)


cdef inline Variable variable_of_lanes(const Walk* walk) noexcept nogil:
    cdef vint[<int>N_COLUMNS] columns
    cdef int index, column
    cdef vmask reached
    for column in range(N_COLUMNS):
        columns[column] = v_set(walk.variables[column])
    for index in range(1, walk.n_variables):
        reached = v_less(v_set(index - 1), v_load(walk.variable))
        for column in range(N_COLUMNS):
            columns[column] = v_select(
                reached, v_set(walk.variables[index * N_COLUMNS + column]), columns[column]
            )
    return as_variable(columns)


cdef inline vint cell_of(
    const Variable* variable, vint cost, vint second, int32_t n_values
) noexcept nogil:
    cdef vint index = v_right_each(v_add(cost, variable.offset), variable.shift)
    index = v_min(v_max(index, v_set(0)), variable.last)
    if n_values > 1:
        index = v_add(v_mul(index, v_set(n_values)), second)
    return v_add(index, variable.start)


cdef struct Chance:
    vfloat least_gain  # the log of a uniform number
    vfloat least_change


cdef inline void draw_chances(Chance* chances, int count, Stream* shared_stream) noexcept nogil:
    """Draw ahead, so that no step waits for its logarithm.

    A sweep that accepts every flip only cycles, so a quarter of the nearly free moves are declined.
    The rule is the same in both directions, which keeps detailed balance.
    """
    cdef Stream stream = shared_stream[0]
    cdef vint bits
    cdef int index
    for index in range(count):
        bits = random_bits(&stream)
        chances[index].least_gain = f_log(to_uniform(bits))
        chances[index].least_change = f_select(
            v_less(v_set(0), v_and(bits, v_set(3))), f_set(-1), f_set(0.5)
        )
    shared_stream[0] = stream


cdef int partial_sweep(
    Model* model, const Walk* walk, Stream* stream, const int32_t* plan, vint* shared_second,
    vint* shared_moves, const float* beta,
) except -1 nogil:
    """Offer a move at each site of ``plan``, and count those accepted.

    With ``beta``, the weight of a state is exp(-beta * cost) in place of exp(bias).
    """
    cdef Chance[<int>LONGEST_PARTIAL_SWEEP] chances
    cdef const Chance* chance = chances
    cdef Variable variable = variable_of_lanes(walk)
    cdef Cursor cursor
    cdef Proposal proposal
    cdef vfloat current = f_set(0), proposed, gain
    cdef vint second = shared_second[0], n_moves = v_set(0), start = v_set(0), cost
    cdef vmask accepted
    cdef const float* bias = walk.bias
    cdef int32_t n_values = walk.n_values
    cdef Py_ssize_t site

    if beta == NULL:
        current = f_gather(bias, v_load(walk.cell))
    else:
        start = model_cost(model, &variable.guide)
        if walk.by_level:
            start = cell_of(&variable, start, second, 1)
    draw_chances(chances, plan[1], stream)
    proposal.stream = stream
    model_begin(model, &cursor, plan, &variable.guide)
    for site in range(plan[0], plan[0] + plan[1]):
        proposal.second, proposal.log_ratio = second, f_set(0)
        cost = model_propose(model, &cursor, site, &variable.guide, &proposal)
        if beta == NULL:
            proposed = f_gather(bias, cell_of(&variable, cost, proposal.second, n_values))
        else:
            if walk.by_level:
                cost = cell_of(&variable, cost, second, 1)
            proposed = f_mul(f_from_int(v_sub(start, cost)), f_set(beta[0]))
        gain = f_sub(proposed, current)
        accepted = m_and(
            f_less(f_sub(chance.least_gain, proposal.log_ratio), gain),
            f_less(chance.least_change, f_abs(gain)),
        )
        chance += 1
        current = f_select(accepted, proposed, current)
        second = v_select(accepted, proposal.second, second)
        n_moves = v_select(accepted, v_add(n_moves, v_set(1)), n_moves)
        model_commit(model, &cursor, site, accepted)
    shared_second[0], shared_moves[0] = second, n_moves
    return model_end(model, &cursor)


include "_record.pxi"
include "_known.pxi"
include "_pairs.pxi"
include "_walkers.pxi"
