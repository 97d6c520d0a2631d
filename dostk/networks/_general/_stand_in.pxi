# Below two layers of ReLU units, a change of one weight changes every unit above. So a block of a
# unit's weights walks under a stand-in, in which each row's margin is one line in the unit's
# activation, and the true cost then accepts or rejects the whole walk (delayed acceptance).
#
# That keeps detailed balance if the lines do not depend on the block's present weights, and if the
# walk is reversible, which a sweep there and back is.

cdef enum:
    SHORTEST_BLOCK = 8
    LONGEST_BLOCK = 32


cdef inline bint has_stand_in(const Net* net, const int32_t* plan) noexcept nogil:
    if net.layers[plan[2]].is_conv or net.log_loss or has_lines(net, plan[2]):
        return False
    return plan[1] >= SHORTEST_BLOCK


cdef void margins_at(const Net* net, const double* sums, double* margins) noexcept nogil:
    """Work out the margins if the unit in focus had these sums."""
    cdef Py_ssize_t row = 0
    cdef Tile tile
    while row < net.n_rows:
        tile = load_tile(sums + row * HALF)
        store_activations(net.tiles, net.layers + net.layer, &tile)
        judge_tile(net, push(net, net.layer + 1, net.unit, 1, row, False), row, margins)
        row += TILE


cdef void draw_secants(Net* net, Py_ssize_t first, Py_ssize_t count, double size) noexcept nogil:
    """Join the margins on either side of the sums that the unit has without these weights.

    ``size`` is that of a typical weight. Slopes are whole numbers, so that products stay exact.
    """
    cdef const Layer* layer = net.layers + net.layer
    cdef const int32_t* weights = weights_of(net, net.layer, net.unit)
    cdef double* sums = plane(net, layer.sums + net.unit)
    cdef vdouble centre, reach, value, low, slope, zero = d_set(0)
    cdef Py_ssize_t row, k, at
    cdef Source inputs = source_of(net, net.layer, 0)
    # The planes of the lines hold the two sums and the first margins meanwhile.
    for row in range(net.n_rows):
        at, centre, reach = row * HALF, d_load(sums + row * HALF), zero
        for k in range(first, first + count):
            value = input_at(inputs.start + k * inputs.step, row, net.layer == 0)
            centre = d_fma(d_load_int(weights + k * LANES), d_sub(zero, value), centre)
            reach = d_add(reach, d_max(value, d_sub(zero, value)))
        reach = d_rint(d_mul(reach, d_set(size / sqrt(count))))
        low = d_max(d_sub(centre, reach), d_set(layer.low))
        d_store(net.ceilings + at, low)
        d_store(net.slopes + at, d_add(low, d_add(reach, reach)))
    margins_at(net, net.ceilings, net.intercepts)
    margins_at(net, net.slopes, net.trial_margins)
    for row in range(net.n_rows):
        at = row * HALF
        low, value = level_of(layer, d_load(net.ceilings + at)), d_load(net.intercepts + at)
        reach = d_max(d_sub(level_of(layer, d_load(net.slopes + at)), low), d_set(1))
        slope = d_rint(d_div(d_sub(d_load(net.trial_margins + at), value), reach))
        d_store(net.slopes + at, slope)
        d_store(net.intercepts + at, d_sub(value, d_mul(slope, low)))
        d_store(net.ceilings + at, d_set(FAR))
    net.n_lines, net.slope_rows = 1, net.row_numbers


cdef void blend(const Net* net, double* out, const double* other, vdouble taken) noexcept nogil:
    """Copy a plane in the lanes where ``taken`` is 1, and not 0."""
    cdef vdouble left = d_sub(d_set(1), taken)
    cdef Py_ssize_t row
    for row in range(net.n_rows):
        d_store(out + row * HALF,
                d_fma(taken, d_load(other + row * HALF), d_mul(left, d_load(out + row * HALF))))


cdef inline double* spare_plane(const Net* net) noexcept nogil:
    """That of a trial's log losses."""
    return net.trial_margins + net.stride * HALF


cdef inline double* sums_in_focus(const Net* net) noexcept nogil:
    return plane(net, net.layers[net.layer].sums + net.unit)


cdef inline vfloat weigh(Model* model, Metropolis* rule) noexcept nogil:
    """Return the log weight of the last totals."""
    if model.reference == NULL:
        rule.second = as_integers(model.errors)
    return log_weight(rule, as_costs(model, model.ends), rule.second)


cdef inline vfloat weigh_stand_in(Model* model, Cursor* cursor, Metropolis* rule) noexcept nogil:
    """Apply the pending change, and return the log weight under the lines."""
    v_store(model.trial, v_set(0))
    try_trial(model, cursor, cursor.first)
    v_store(model.pending, v_set(0))
    return weigh(model, rule)


cdef void walk_block(
    Model* model, Cursor* cursor, Metropolis* rule, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef int32_t[<int>LONGEST_BLOCK * LANES] old_weights
    cdef Chance[2 * <int>LONGEST_BLOCK] chances
    cdef int32_t[LANES] taken
    cdef int32_t* weights = model.weights + first * LANES
    cdef vfloat before = rule.current, error, after
    cdef vint second = rule.second, n_moves = rule.n_moves
    cdef Py_ssize_t index
    cdef Net* net
    cdef int half
    memcpy(old_weights, weights, count * LANES * sizeof(int32_t))
    for half in range(2):
        net = model.halves + half
        memcpy(spare_plane(net), sums_in_focus(net), net.n_rows * HALF * sizeof(double))
        draw_secants(net, first - cursor.first, count, model.typical_weight)

    rule.current = weigh_stand_in(model, cursor, rule)
    error = f_sub(before, rule.current)
    draw_chances(chances, 2 * count - 1, rule.stream)
    for index in range(2 * count - 1):
        offer(model, cursor, rule, first + min(index, 2 * count - 2 - index), chances + index)
    error = f_add(error, weigh_stand_in(model, cursor, rule))

    for half in range(2):
        net = model.halves + half
        margins_at(net, sums_in_focus(net), net.trial_margins)
        find_trial_totals(model, half)
    after = weigh(model, rule)
    cdef vmask accepted = f_less(f_log(random_uniform(rule.stream)), f_sub(after, error))
    rule.current = f_select(accepted, after, before)
    rule.second = v_select(accepted, rule.second, second)
    rule.n_moves = v_select(accepted, rule.n_moves, n_moves)
    for index in range(count):
        v_store(weights + index * LANES, v_select(
            accepted, v_load(weights + index * LANES), v_load(old_weights + index * LANES)
        ))
    v_store(taken, v_select(accepted, v_set(1), v_set(0)))
    for half in range(2):
        net = model.halves + half
        blend(net, net.margins, net.trial_margins, d_load_int(taken + half * HALF))
        blend(net, sums_in_focus(net), spare_plane(net),
              d_sub(d_set(1), d_load_int(taken + half * HALF)))


cdef void stand_in_sweep(
    Model* model, const Walk* walk, Stream* stream, const int32_t* plan, vint* second,
    vint* n_moves, const float* beta,
) noexcept nogil:
    cdef Metropolis rule = begin_metropolis(model, walk, stream, second[0], beta)
    cdef Py_ssize_t block, first, stop = plan[0], n_blocks = (plan[1] - 1) // <int>LONGEST_BLOCK + 1
    cdef Cursor cursor
    cdef int half
    model_begin(model, &cursor, plan, &rule.variable.guide)
    cursor.by_lines = True
    for half in range(2):
        model.halves[half].layer, model.halves[half].unit = plan[2], plan[3]
    for block in range(n_blocks):
        first, stop = stop, plan[0] + plan[1] * (block + 1) // n_blocks
        walk_block(model, &cursor, &rule, first, stop - first)
    second[0], n_moves[0] = rule.second, v_right(v_add(rule.n_moves, v_set(1)), 1)
