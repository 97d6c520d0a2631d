# What is noted of the walkers after each partial sweep.

cdef inline void copy_state(state_t* out, const Walk* walk, int lane) noexcept nogil:
    cdef const state_t* states = walk.states + lane
    cdef Py_ssize_t site
    for site in range(walk.n_sites):
        out[site] = states[site * LANES]


cdef inline void count_trip(const Walk* walk, int lane, int32_t cell) noexcept nogil:
    """Count the first arrival at this level since the walker last crossed the bulk.

    A jump proves nothing of the way there, so in listed cells the plain lanes stand for all.
    """
    cdef Py_ssize_t row = walk.replica[lane] * walk.n_energy_cells + cell
    cdef int32_t* stamp = walk.stamps + row * LANES + lane
    cdef int32_t marks = walk.landmarks[cell], passed = walk.passed[lane] | marks
    cdef bint crossed = passed == 15
    cdef int weight = 1
    if walk.listed != NULL and walk.listed[cell]:
        weight = <int>LANES // <int>N_PLAIN_LANES if lane < N_PLAIN_LANES else 0
    walk.passed[lane] = marks if crossed else passed
    walk.excursion[lane] = (walk.excursion[lane] + crossed) & 0x3fffffff
    walk.trips[cell] += weight * (stamp[0] != walk.excursion[lane])
    stamp[0] = walk.excursion[lane]


cdef inline void keep_state(
    const Walk* walk, int lane, int32_t cell, double weight, double draw
) noexcept nogil:
    """Hold a weighted reservoir of the states at the best level that this walker has seen."""
    cdef double mass = weight * walk.keep_weights[cell], chance
    cdef Py_ssize_t slot
    cdef state_t* kept
    cdef const state_t* copied = NULL
    if walk.ranks[cell] < walk.kept_rank[lane]:
        walk.kept_rank[lane] = walk.ranks[cell]
        walk.kept_mass[lane] = 0
    walk.kept_mass[lane] += mass
    chance = mass / walk.kept_mass[lane] if walk.kept_mass[lane] > 0 else 1
    for slot in range(N_KEPT):
        if draw <= chance:
            kept = walk.kept + (lane * N_KEPT + slot) * walk.n_sites
            if copied == NULL:
                copy_state(kept, walk, lane)
            else:
                memcpy(kept, copied, walk.n_sites * sizeof(state_t))
            copied = kept
        # Each slot reads the same draw from another quarter of the unit interval.
        draw += 1.0 / <int>N_KEPT
        draw -= draw > 1


cdef inline void tally_part(const Walk* walk, int lane, int32_t cost, double mass) noexcept nogil:
    """Note where in its level an energy lies, and keep the states at both ends of the spectrum."""
    cdef int32_t top = ((walk.variables[<int>LAST] + 1) << walk.variables[<int>SHIFT]) - 1
    cdef int32_t inside = min(max(cost + walk.variables[<int>OFFSET], 0), top)
    cdef Py_ssize_t part = inside >> walk.part_shift
    cdef double from_middle = inside - (part << walk.part_shift) - (1 << walk.part_shift >> 1)
    walk.part_visits[part * LANES + lane] += mass
    walk.part_moments[2 * part] += mass * from_middle
    walk.part_moments[2 * part + 1] += mass * from_middle * from_middle
    if cost < walk.extreme_costs[0]:
        walk.extreme_costs[0] = cost
        copy_state(walk.extremes, walk, lane)
    if cost > walk.extreme_costs[1]:
        walk.extreme_costs[1] = cost
        copy_state(walk.extremes + walk.n_sites, walk, lane)


cdef void observe(
    Model* model, const Walk* walk, Stream* stream, vint second, vint n_moves, int n_tried
) noexcept nogil:
    """Record the walkers, and let each draw its collective variable.

    A walker adds to each variable's cell the probability that it would draw that variable. These
    chances lie in [0, 1] however wide the bias ranges.
    """
    cdef int32_t[<int>MOST_VARIABLES][LANES] cells
    cdef float[<int>MOST_VARIABLES][LANES] chances
    cdef vfloat[<int>MOST_VARIABLES] weights
    cdef float[LANES] draws, mobility
    cdef int32_t[LANES] energies
    cdef vfloat top = f_set(-3e38), total = f_set(0), below = f_set(0), point
    cdef vint chosen, cell, cost, energy = v_set(0)
    cdef vmask later
    cdef Variable variable
    cdef int index, lane, n_variables = walk.n_variables
    cdef unsigned miscounted
    cdef int32_t at

    for index in range(n_variables):
        variable = variable_number(walk.variables, index)
        cost = model_cost(model, &variable.guide)
        if index == 0:
            energy = cost
        cell = cell_of(&variable, cost, second, walk.n_values)
        v_store(cells[index], cell)
        weights[index] = f_gather(walk.bias, cell)
        top = f_max(top, weights[index])
    for index in range(n_variables):
        weights[index] = f_exp(f_sub(weights[index], top))
        total = f_add(total, weights[index])

    point = f_mul(random_uniform(stream), total)
    chosen, cell = v_set(0), v_load(cells[0])
    for index in range(n_variables):
        later = f_less(below, point)
        chosen = v_select(later, v_set(index), chosen)
        cell = v_select(later, v_load(cells[index]), cell)
        below = f_add(below, weights[index])
        f_store(chances[index], f_div(weights[index], total))
    v_store(walk.variable, chosen)
    v_store(walk.cell, cell)

    # An approximate cost may steer; the level that is counted is the true one.
    energy = model_exact(model, energy, &second)
    variable = variable_number(walk.variables, 0)
    cell = cell_of(&variable, energy, second, walk.n_values)
    miscounted = m_bits(m_or(v_less(cell, v_load(cells[0])), v_less(v_load(cells[0]), cell)))
    if miscounted:
        walk.miscounted[0] += count_bits(miscounted)
        v_store(cells[0], cell)
        f_store(chances[0], f_div(f_exp(f_sub(f_gather(walk.bias, cell), top)), total))
    v_store(walk.energy_cell, cell)
    v_store(energies, energy)
    f_store(walk.visit_weight, f_load(chances[0]))

    f_store(mobility, f_div(f_from_int(n_moves), f_set(n_tried)))
    f_store(draws, random_uniform(stream))
    for index in range(n_variables):
        for lane in range(LANES):
            walk.visits[cells[index][lane] * LANES + lane] += chances[index][lane]
            walk.moves[cells[index][lane]] += chances[index][lane] * mobility[lane]
    for lane in range(LANES):
        at = cells[0][lane]
        count_trip(walk, lane, at)
        if walk.ranks[at] <= walk.kept_rank[lane]:
            keep_state(walk, lane, at, chances[0][lane], draws[lane])
        if walk.part_visits != NULL:
            tally_part(walk, lane, energies[lane], chances[0][lane] * walk.keep_weights[at])
