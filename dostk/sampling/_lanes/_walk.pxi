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
    cdef vfloat[<int>LONGEST_PARTIAL_SWEEP] wholes
    cdef vint bits
    cdef int index
    for index in range(count):
        bits = random_bits(&stream)
        chances[index].least_gain = to_uniform(bits)
        chances[index].least_change = f_select(
            v_less(v_set(0), v_and(bits, v_set(3))), f_set(-1), f_set(0.5)
        )
    shared_stream[0] = stream
    # One loop would be too long for the processor to work on several turns of it at once.
    for index in range(count):
        split_log(&chances[index].least_gain, wholes + index)
    for index in range(count):
        chances[index].least_gain = finish_log(chances[index].least_gain, wholes[index])


# What a partial sweep carries from one move to the next.
cdef struct Metropolis:
    Variable variable
    const float* bias
    const float* beta  # if not NULL, the weight is exp(-beta * cost) in place of exp(bias)
    bint by_level
    int32_t n_values
    Stream* stream
    vint start, second, n_moves
    vfloat current  # the log weight


cdef inline Metropolis begin_metropolis(
    Model* model, const Walk* walk, Stream* stream, vint second, const float* beta
) noexcept nogil:
    cdef Metropolis rule
    rule.variable, rule.stream = variable_of_lanes(walk), stream
    rule.bias, rule.beta, rule.by_level = walk.bias, beta, walk.by_level
    rule.n_values, rule.second, rule.n_moves = walk.n_values, second, v_set(0)
    rule.start, rule.current = v_set(0), f_set(0)
    if beta == NULL:
        rule.current = f_gather(walk.bias, v_load(walk.cell))
    else:
        rule.start = model_cost(model, &rule.variable.guide)
        if walk.by_level:
            rule.start = cell_of(&rule.variable, rule.start, second, 1)
    return rule


cdef inline vfloat log_weight(const Metropolis* rule, vint cost, vint second) noexcept nogil:
    if rule.beta == NULL:
        return f_gather(rule.bias, cell_of(&rule.variable, cost, second, rule.n_values))
    if rule.by_level:
        cost = cell_of(&rule.variable, cost, second, 1)
    return f_mul(f_from_int(v_sub(rule.start, cost)), f_set(rule.beta[0]))


cdef inline vmask is_accepted(const Chance* chance, vfloat gain, vfloat log_ratio) noexcept nogil:
    return m_and(
        f_less(f_sub(chance.least_gain, log_ratio), gain), f_less(chance.least_change, f_abs(gain))
    )


cdef inline void offer(
    Model* model, Cursor* cursor, Metropolis* rule, Py_ssize_t site, const Chance* chance
) noexcept nogil:
    cdef Proposal proposal
    proposal.stream, proposal.second, proposal.log_ratio = rule.stream, rule.second, f_set(0)
    cdef vint cost = model_propose(model, cursor, site, &rule.variable.guide, &proposal)
    cdef vfloat proposed = log_weight(rule, cost, proposal.second)
    cdef vmask accepted = is_accepted(chance, f_sub(proposed, rule.current), proposal.log_ratio)
    rule.current = f_select(accepted, proposed, rule.current)
    rule.second = v_select(accepted, proposal.second, rule.second)
    rule.n_moves = v_select(accepted, v_add(rule.n_moves, v_set(1)), rule.n_moves)
    model_commit(model, cursor, site, accepted)


cdef inline int partial_sweep(
    Model* model, const Walk* walk, Stream* stream, const int32_t* plan, vint* second,
    vint* n_moves, const float* beta, bint interleaved,
) except -1 nogil:
    """Offer a move at each site of ``plan``, and count those accepted.

    ``interleaved`` takes every other site, and then the rest.
    """
    cdef Chance[<int>LONGEST_PARTIAL_SWEEP] chances
    cdef Metropolis rule = begin_metropolis(model, walk, stream, second[0], beta)
    cdef Cursor cursor
    cdef Py_ssize_t index, place, first = plan[0], count = plan[1]
    draw_chances(chances, count, stream)
    model_begin(model, &cursor, plan, &rule.variable.guide)
    for index in range(count):
        place = index
        if interleaved:
            place = 2 * index if 2 * index < count else (2 * index - count) | 1
        offer(model, &cursor, &rule, first + place, chances + index)
    second[0], n_moves[0] = rule.second, rule.n_moves
    return model_end(model, &cursor)


include "_record.pxi"
include "_known.pxi"
include "_pairs.pxi"
include "_walkers.pxi"
