# The walk under frozen weights.
#
# A walker is a network and a "compass": the cost that it steers by (see _compass.py). Each compass
# has a table of log weights. A burst is a run of Metropolis flips within one unit. After each
# burst the walker is recorded and draws its compass anew, in proportion to the weights.

cdef enum:
    N_COMPASSES = 3
    LONGEST_BURST = 128  # also in _problem.py
    N_KEPT = 4  # networks that each walker keeps from its lowest level

# The columns of Compasses.table.
cdef enum:
    LOW, HIGH, MIRROR, SHIFT, BIAS, COARSEN, LAST, START, N_COLUMNS


cdef struct Compass:
    Ramp ramp
    vint bias, coarsen, last, start


cdef struct Walk:
    const int32_t* compasses
    int32_t n_values
    Py_ssize_t n_levels, n_weights
    const float* log_weights
    const int8_t* reference  # NULL unless the second axis is the distance from it
    const int32_t* landmarks
    const int32_t* ranks
    const float* keep_weights
    # State and tallies; Walkers documents them.
    int32_t* compass
    int32_t* cell
    int32_t* level
    int32_t* passed
    int32_t* excursion
    int32_t* replica
    int32_t* stamps
    int64_t* trips
    int32_t* kept_rank
    int8_t* kept
    double* kept_mass
    double* visits
    double* moves
    float* share
    int64_t* blurred


cdef inline Compass compass_of_lanes(const Walk* walk, vint chosen) noexcept nogil:
    cdef vint[N_COLUMNS] columns
    cdef int index, column
    cdef vmask reached
    for column in range(N_COLUMNS):
        columns[column] = v_set(walk.compasses[column])
    for index in range(1, N_COMPASSES):
        reached = v_less(v_set(index - 1), chosen)
        for column in range(N_COLUMNS):
            columns[column] = v_select(
                reached, v_set(walk.compasses[index * N_COLUMNS + column]), columns[column]
            )
    return as_compass(columns)


cdef inline Compass compass_number(const Walk* walk, int index) noexcept nogil:
    cdef vint[N_COLUMNS] columns
    cdef int column
    for column in range(N_COLUMNS):
        columns[column] = v_set(walk.compasses[index * N_COLUMNS + column])
    return as_compass(columns)


cdef inline Compass as_compass(const vint* columns) noexcept nogil:
    cdef Compass compass
    compass.ramp.low, compass.ramp.high = columns[<int>LOW], columns[<int>HIGH]
    compass.ramp.mirror, compass.ramp.shift = columns[<int>MIRROR], columns[<int>SHIFT]
    compass.bias, compass.coarsen = columns[<int>BIAS], columns[<int>COARSEN]
    compass.last, compass.start = columns[<int>LAST], columns[<int>START]
    return compass


cdef inline vint cell_of(
    const Compass* compass, vint cost, vint value, int32_t n_values
) noexcept nogil:
    cdef vint index = v_min(v_right_each(v_add(cost, compass.bias), compass.coarsen), compass.last)
    if n_values > 1:
        index = v_add(v_mul(index, v_set(n_values)), value)
    return v_add(index, compass.start)


cdef vint second_axis(const Net* net, const Walk* walk) noexcept nogil:
    cdef Ramp errors = error_ramp()
    cdef vint distance = v_set(0)
    cdef Py_ssize_t i
    if walk.reference == NULL:
        return cost_of_rows(net, net.test_start, net.test_stop, &errors)
    for i in range(walk.n_weights):
        distance = v_sub(distance, v_right(
            v_xor(v_load8(net.weights + i * LANES), v_set(walk.reference[i])), 31
        ))
    return distance


cdef struct Chance:
    vfloat least_gain  # the log of a uniform number
    vfloat least_change


cdef inline void draw_chances(Chance* chances, int count, Stream* shared_stream) noexcept nogil:
    """Draw ahead, so that no step waits for its logarithm.

    A sweep that accepts every flip only cycles, so a quarter of the nearly free flips are declined.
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


cdef vint burst(
    Net* net, const Walk* walk, Stream* stream, const int32_t* plan, vint* shared_value
) noexcept nogil:
    """Try each weight of ``plan`` (layer, unit, first input, count); return the flips made."""
    cdef Chance[LONGEST_BURST] chances
    cdef const Chance* chance = chances
    cdef Compass compass = compass_of_lanes(walk, v_load(walk.compass))
    cdef Ramp errors = error_ramp()
    cdef Flip pending = no_flip(), trial
    cdef vfloat current = f_gather(walk.log_weights, v_load(walk.cell)), proposed, gain
    cdef vint value = shared_value[0], new_value = value, zero = v_set(0), n_moves = zero
    cdef vint weight, cost, base, test_base
    cdef vmask accepted
    cdef Py_ssize_t source, first = weight_index(net, plan[0], plan[1])
    cdef bint has_tests = net.test_stop > net.test_start

    draw_chances(chances, plan[3], stream)
    focus(net, plan[0], plan[1])
    base = prepare(net, 0, net.n_train, &compass.ramp)
    test_base = prepare(net, net.test_start, net.test_stop, &errors)
    for source in range(plan[2], plan[2] + plan[3]):
        weight = v_load8(net.weights + (first + source) * LANES)
        trial.source, trial.change = source, v_negate(weight)
        cost = try_flip(net, 0, net.n_train, &compass.ramp, base, &pending, &trial)
        if has_tests:
            new_value = try_flip(
                net, net.test_start, net.test_stop, &errors, test_base, &pending, &trial
            )
        elif walk.reference != NULL:
            new_value = v_add(value, v_mul(weight, v_set(walk.reference[first + source])))
        proposed = f_gather(walk.log_weights, cell_of(&compass, cost, new_value, walk.n_values))
        gain = f_sub(proposed, current)
        accepted = m_and(f_less(chance.least_gain, gain), f_less(chance.least_change, f_abs(gain)))
        chance += 1
        current = f_select(accepted, proposed, current)
        value = v_select(accepted, new_value, value)
        pending.source, pending.change = source, v_select(accepted, trial.change, zero)
        v_store8(net.weights + (first + source) * LANES, v_select(accepted, trial.change, weight))
        n_moves = v_add(n_moves, v_and(pending.change, v_set(1)))
    settle(net, &pending)
    shared_value[0] = value
    return n_moves


cdef inline void count_trip(const Walk* walk, int lane, int32_t level) noexcept nogil:
    """Count the first arrival at this level since the walker last crossed the bulk."""
    cdef int32_t* stamp = walk.stamps + (walk.replica[lane] * walk.n_levels + level) * LANES + lane
    cdef int32_t marks = walk.landmarks[level], passed = walk.passed[lane] | marks
    cdef bint crossed = passed == 15
    walk.passed[lane] = marks if crossed else passed
    walk.excursion[lane] = (walk.excursion[lane] + crossed) & 0x3fffffff
    walk.trips[level] += stamp[0] != walk.excursion[lane]
    stamp[0] = walk.excursion[lane]


cdef inline void keep_network(
    const Net* net, const Walk* walk, int lane, int32_t level, double share, double draw
) noexcept nogil:
    """Hold a weighted reservoir of the networks at the best level that this walker has seen."""
    cdef double mass = share * walk.keep_weights[level], chance
    cdef Py_ssize_t slot, i
    if walk.ranks[level] < walk.kept_rank[lane]:
        walk.kept_rank[lane] = walk.ranks[level]
        walk.kept_mass[lane] = 0
    walk.kept_mass[lane] += mass
    chance = mass / walk.kept_mass[lane] if walk.kept_mass[lane] > 0 else 1
    for slot in range(N_KEPT):
        if draw <= chance:
            for i in range(walk.n_weights):
                walk.kept[(lane * N_KEPT + slot) * walk.n_weights + i] = (
                    net.weights[i * LANES + lane]
                )
        # Each slot reads the same draw from another quarter of the unit interval.
        draw += 1.0 / <int>N_KEPT
        draw -= draw > 1


cdef void observe(
    const Net* net, const Walk* walk, Stream* stream, vint value, vint n_moves, int n_tried
) noexcept nogil:
    """Record the walkers, and let each draw its compass.

    A walker adds to each compass's cell the probability that it would draw that compass. These
    shares lie in [0, 1] however wide the weights range.
    """
    cdef int32_t[N_COMPASSES][LANES] cells
    cdef float[N_COMPASSES][LANES] shares
    cdef float[LANES] draws, mobility
    cdef vfloat[N_COMPASSES] weights
    cdef vfloat top = f_set(-3e38), total = f_set(0), below = f_set(0), point
    cdef vint chosen, cell, cost, errors = v_set(0), tests = value
    cdef vmask later
    cdef Compass compass
    cdef int index, lane
    cdef int32_t level

    for index in range(N_COMPASSES):
        compass = compass_number(walk, index)
        cost = cost_of_rows(net, 0, net.n_train, &compass.ramp)
        if index == 0:
            errors = cost
        cell = cell_of(&compass, cost, value, walk.n_values)
        v_store(cells[index], cell)
        weights[index] = f_gather(walk.log_weights, cell)
        top = f_max(top, weights[index])
    for index in range(N_COMPASSES):
        weights[index] = f_exp(f_sub(weights[index], top))
        total = f_add(total, weights[index])

    point = f_mul(random_uniform(stream), total)
    chosen, cell = v_set(0), v_load(cells[0])
    for index in range(N_COMPASSES):
        later = f_less(below, point)
        chosen = v_select(later, v_set(index), chosen)
        cell = v_select(later, v_load(cells[index]), cell)
        below = f_add(below, weights[index])
        f_store(shares[index], f_div(weights[index], total))
    v_store(walk.compass, chosen)
    v_store(walk.cell, cell)

    if net.narrow:
        # 16-bit margins steer; the level that is counted is the true one.
        errors = v_add(errors, hidden_errors(net, 0, net.n_train))
        if walk.reference == NULL:
            tests = v_add(value, hidden_errors(net, net.test_start, net.test_stop))
        cell = v_add(v_mul(errors, v_set(walk.n_values)), tests)
        walk.blurred[0] += count_bits(
            m_bits(m_or(v_less(cell, v_load(cells[0])), v_less(v_load(cells[0]), cell)))
        )
        v_store(cells[0], cell)
        f_store(shares[0], f_div(f_exp(f_sub(f_gather(walk.log_weights, cell), top)), total))
    v_store(walk.level, v_load(cells[0]))
    f_store(walk.share, f_load(shares[0]))

    f_store(mobility, f_div(f_from_int(n_moves), f_set(n_tried)))
    f_store(draws, random_uniform(stream))
    for lane in range(LANES):
        for index in range(N_COMPASSES):
            walk.visits[cells[index][lane] * LANES + lane] += shares[index][lane]
            walk.moves[cells[index][lane]] += shares[index][lane] * mobility[lane]
        level = cells[0][lane]
        count_trip(walk, lane, level)
        if walk.ranks[level] <= walk.kept_rank[lane]:
            keep_network(net, walk, lane, level, shares[0][lane], draws[lane])


cdef void locate(const Net* net, const Walk* walk, vint value) noexcept nogil:
    """Find each walker's cell under the compass that it holds."""
    cdef Compass compass = compass_of_lanes(walk, v_load(walk.compass))
    cdef vint cost = cost_of_rows(net, 0, net.n_train, &compass.ramp)
    v_store(walk.cell, cell_of(&compass, cost, value, walk.n_values))


cdef void* address(array) except NULL:
    """Return the start of a writable, contiguous array."""
    cdef unsigned char[::1] raw = array.reshape(-1).view(np.uint8)
    if not array.flags.c_contiguous:
        raise ValueError("The walkers' arrays must be contiguous.")
    return &raw[0]


def walk(Lanes lanes, block, tables, int window, int64_t first_burst, int64_t n_bursts):
    """Advance one window of a block of walkers, whose weights ``lanes`` holds.

    The outcome does not depend on how a run of bursts is cut into calls.
    """
    problem = lanes.arrays[0]
    cdef const int32_t[:, ::1] plans = problem.bursts
    cdef const int32_t[:, ::1] compasses = tables.compasses
    cdef const float[::1] log_weights = tables.log_weights[window]
    cdef const float[::1] keep_weights = tables.keep_weights
    cdef const int8_t[::1] reference = problem.reference
    cdef Walk state
    state.compasses = &compasses[0, 0]
    state.n_values, state.n_weights = problem.n_values, problem.network.n_weights
    state.n_levels = keep_weights.shape[0]
    state.log_weights, state.keep_weights = &log_weights[0], &keep_weights[0]
    state.reference = &reference[0] if reference is not None else NULL
    state.landmarks, state.ranks = data_of(tables.landmarks), data_of(tables.ranks)
    state.compass = <int32_t*>address(block.compass[window])
    state.cell = <int32_t*>address(block.cell[window])
    state.level = <int32_t*>address(block.level[window])
    state.share = <float*>address(block.share[window])
    state.passed = <int32_t*>address(block.passed[window])
    state.excursion = <int32_t*>address(block.excursion[window])
    state.replica = <int32_t*>address(block.replica[window])
    state.kept = <int8_t*>address(block.kept[window])
    state.kept_rank = <int32_t*>address(block.kept_rank[window])
    state.kept_mass = <double*>address(block.kept_mass[window])
    state.visits = <double*>address(block.visits[window])
    state.stamps = <int32_t*>address(block.stamps)
    state.trips = <int64_t*>address(block.trips)
    state.moves = <double*>address(block.moves)
    state.blurred = <int64_t*>address(block.blurred)
    cdef uint32_t* seeds = <uint32_t*>address(block.streams[window])

    cdef Net* net = &lanes.net
    cdef Stream stream
    cdef vint value, n_moves
    cdef const int32_t* plan
    cdef int64_t index
    with nogil:
        stream = load_stream(seeds)
        value = second_axis(net, &state)
        locate(net, &state, value)
        for index in range(first_burst, first_burst + n_bursts):
            plan = &plans[index % plans.shape[0], 0]
            n_moves = burst(net, &state, &stream, plan, &value)
            observe(net, &state, &stream, value, n_moves, plan[3])
        store_stream(seeds, &stream)
