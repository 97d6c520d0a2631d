# Metropolis moves under one of two costs: beta times the errors, or the hinge
#
#     n_rows - gain * sum(min(margin, wall)),  with wall = 1 / gain, rounded.
#
# While one unit's weights are tried, either cost depends on a row only through one threshold on
# that unit's sum. The threshold's sign tells on which side of it the row is worse.

cdef struct Cost:
    bint hinge
    double gain  # beta, for the errors
    int32_t wall  # even, as are the margins, so that thresholds are whole


cdef struct Dice:
    Stream stream
    int32_t[LANES] bits
    float[LANES] allowances  # minus the logs of uniform numbers
    int used


cdef inline int roll(Dice* dice) noexcept nogil:
    """Return the place of fresh bits, and of the allowance that their upper 30 make."""
    cdef vint bits
    if dice.used == LANES:
        bits = random_bits(&dice.stream)
        v_store(dice.bits, bits)
        f_store(dice.allowances, f_sub(f_set(0), f_log(to_uniform(bits))))
        dice.used = 0
    dice.used += 1
    return dice.used - 1


cdef inline int below(Dice* dice, int count) noexcept nogil:
    return <uint64_t><uint32_t>dice.bits[roll(dice)] * count >> 32


cdef Cost cost_at(const Net* net, bint hinge, double gain) noexcept nogil:
    """The hinge measures margins against the size of the filters' outputs.

    Otherwise it would select filters for being quiet, which is nothing to the solutions.
    """
    cdef Cost cost
    cdef double power = 0
    cdef Py_ssize_t channel
    for channel in range(net.conv.n_filters):
        power += net.powers[channel]
    if hinge and net.conv.n_filters:
        gain /= sqrt(power / net.usual_power + 1e-4)
    cost.hinge, cost.gain = hinge, gain
    cost.wall = 2 * <int32_t>(0.5 / max(gain, 4.0 / FAR) + 0.5)
    return cost


cdef double total_cost(const Net* net, Cost cost) noexcept nogil:
    cdef const int32_t* margins = net.margins
    cdef int64_t total = 0
    cdef Py_ssize_t row
    if cost.hinge:
        for row in range(net.n_rows):
            total += min(margins[row], cost.wall)
        return net.n_rows - cost.gain * total
    for row in range(net.n_rows):
        total += margins[row] < 0
    return cost.gain * total


cdef void find_thresholds(
    const Net* given, Py_ssize_t unit, Cost cost, int32_t* out
) noexcept nogil:
    """The unit must have been taken out of the scores.

    Against rivals with the same weight from the unit as its own class, a row's margin is fixed.
    Against the others it is a line, of slope 2 or -2 in the unit's activation.
    """
    cdef Net net = given[0]
    cdef vint labels, own, sign, up, down, score, fixed, line, rises, falls, zero = v_set(0)
    cdef vmask helps, hopeless
    cdef Py_ssize_t at, k
    cdef int32_t label, weight
    for k in range(net.n_vectors):
        at = k * LANES
        labels, own, sign, up, down = v_load(net.labels + at), zero, zero, v_set(-FAR), v_set(-FAR)
        for label in range(net.n_classes):
            score = v_load(net.scores + label * net.stride + at)
            weight = outgoing(&net, label, unit)
            own = v_select(is_label(labels, label), score, own)
            sign = v_select(is_label(labels, label), v_set(weight), sign)
            if weight > 0:
                up = v_max(up, as_rival(&net, score, labels, label))
            else:
                down = v_max(down, as_rival(&net, score, labels, label))
        helps = v_less(zero, sign)
        fixed = v_sub(own, v_select(helps, up, down))
        line = v_sub(own, v_select(helps, down, up))
        if cost.hinge:
            line = v_sub(v_right(line, 1), v_right(v_min(fixed, v_set(cost.wall)), 1))
            falls = v_sub(v_min(line, zero), v_set(1))
            v_store(out + at, v_select(helps, falls, v_max(line, zero)))
        else:
            falls = v_sub(v_right(line, 1), v_set(1))
            rises = v_select(v_less(line, zero), v_set(FAR), v_right(line, 1))
            line = v_select(helps, v_select(v_less(line, zero), falls, v_set(FAR)), rises)
            hopeless = v_less(fixed, zero)
            v_store(out + at, v_select(hopeless, v_set(FAR), line))


cdef inline int32_t try_flip(
    const int32_t* sums, int32_t* trial, const int32_t* column, int32_t change,
    const int32_t* thresholds, Py_ssize_t n_vectors, bint hinge,
) noexcept nogil:
    """Write the sums after a flip. Return their cost, up to a constant and modulo 2^32."""
    cdef vsign sign = v_sign(v_set(change))
    cdef vint total = v_set(0), value, threshold
    cdef Py_ssize_t at = 0
    while at < n_vectors * LANES:
        value = v_add_signed(v_load(sums + at), v_load(column + at), sign)
        v_store(trial + at, value)
        threshold = v_load(thresholds + at)
        if hinge:
            value = v_xor(v_max(value, v_set(0)), v_right(threshold, 31))
            total = v_add(total, v_max(value, threshold))
        else:
            value = v_xor(value, v_right(threshold, 31))
            total = v_sub(total, v_right(v_sub(threshold, value), 31))
        at += LANES
    return v_sum(total)


cdef inline void try_incoming(
    const Net* net, Py_ssize_t unit, Cost cost, bint hinge, Dice* dice
) noexcept nogil:
    """Try the unit's weights in turn. Some are skipped, so that a sweep cannot merely cycle."""
    cdef Py_ssize_t index, stride = net.stride, n_vectors = net.n_vectors
    cdef int32_t* thresholds = net.scratch
    cdef int32_t* home = net.sums + unit * stride
    cdef int32_t* sums = home
    cdef int32_t* trial = net.scratch + stride
    cdef const int32_t* inputs = net.inputs
    cdef int8_t* weights = net.hidden + unit * net.fan_in
    cdef float slope = cost.gain * (1 + hinge)
    cdef uint32_t now, after
    cdef int place
    find_thresholds(net, unit, cost, thresholds)
    now = try_flip(sums, trial, inputs, 0, thresholds, n_vectors, hinge)
    for index in range(net.fan_in):
        place = roll(dice)
        if dice.bits[place] & 1 and index % 4 == unit % 4:
            continue
        after = try_flip(
            sums, trial, inputs + index * stride, -weights[index], thresholds, n_vectors, hinge
        )
        if slope * <int32_t>(after - now) < dice.allowances[place]:
            sums, trial, now, weights[index] = trial, sums, after, -weights[index]
    if sums != home:
        memcpy(home, sums, n_vectors * LANES * sizeof(int32_t))


cdef void visit_unit(const Net* net, Py_ssize_t unit, Cost cost, Dice* dice) noexcept nogil:
    add_unit(net, unit, -1)
    if cost.hinge:
        try_incoming(net, unit, cost, True, dice)
    else:
        try_incoming(net, unit, cost, False, dice)
    add_unit(net, unit, 1)
    find_margins(net)


cdef void flip_outgoing(const Net* net, Py_ssize_t number, Py_ssize_t unit) noexcept nogil:
    cdef Py_ssize_t label
    for label in range(number, number + net.n_classes - net.n_outputs + 1):
        add_to_class(net, label, unit, -2 * outgoing(net, label, unit))
    net.output[number * (net.n_units + net.has_bias) + unit] *= -1


cdef void try_outgoing(const Net* net, Py_ssize_t unit, Cost cost, Dice* dice) noexcept nogil:
    cdef Py_ssize_t size = net.n_vectors * LANES * sizeof(int32_t)
    cdef Py_ssize_t number = below(dice, net.n_outputs + 1)
    cdef double before = total_cost(net, cost)
    if number == net.n_outputs:
        return
    memcpy(net.scratch, net.margins, size)
    flip_outgoing(net, number, unit)
    find_margins(net)
    if total_cost(net, cost) - before >= dice.allowances[roll(dice)]:
        flip_outgoing(net, number, unit)
        memcpy(net.margins, net.scratch, size)


cdef void try_filter(const Net* net, bint hinge, double gain, Dice* dice) noexcept nogil:
    """Negate one weight of a filter or, if they are soft, move all by a step of random size."""
    cdef Py_ssize_t channel = below(dice, net.conv.n_filters), tap, n_taps = net.conv.fan_in
    cdef Py_ssize_t size = (net.scratch - net.sums) * sizeof(int32_t)  # with scores and margins
    cdef int8_t* latent = net.filters + channel * n_taps
    cdef int8_t* old = <int8_t*>(net.taps + n_taps)
    cdef double before = total_cost(net, cost_at(net, hinge, gain)), power = net.powers[channel]
    cdef int reach = 2 * below(dice, 12), value
    memcpy(old, latent, n_taps)
    if net.softness == 0 or reach == 0:
        latent[below(dice, n_taps)] *= -1
    else:
        for tap in range(n_taps):
            value = latent[tap] + 2 * (below(dice, 2 * reach + 1) - reach)
            # Reflection keeps the step as likely as its inverse.
            latent[tap] = max(min(value, 2 * (LATENT + 1) - value), -2 * (LATENT + 1) - value)
            before += net.pull * (abs(<int>latent[tap]) - abs(<int>old[tap]))
    memcpy(net.saved, net.sums, size)
    convolve(net, channel)
    add_inputs(net, net.changes, channel * net.conv.n_positions, net.conv.n_positions)
    find_scores(net)
    if total_cost(net, cost_at(net, hinge, gain)) - before < dice.allowances[roll(dice)]:
        keep_changes(net, channel)
    else:
        net.powers[channel] = power
        memcpy(latent, old, n_taps)
        memcpy(net.sums, net.saved, size)
