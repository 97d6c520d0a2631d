# The published Wang-Landau protocol. It has one walker, so here the lanes hold 16 rows.
# Sums and margins are those of _sums.pxi; the arrays have shape (units, stride).

cdef struct Single:
    Net net
    int32_t* signs  # the activations that the layer above has been told of
    int8_t* stale  # units whose sums have changed since


cdef struct Draws:
    Stream stream
    float[LANES] ready
    int used


cdef inline double draw(Draws* draws) noexcept nogil:
    if draws.used == LANES:
        f_store(draws.ready, random_uniform(&draws.stream))
        draws.used = 0
    draws.used += 1
    return draws.ready[draws.used - 1]


cdef inline Py_ssize_t draw_below(Draws* draws, Py_ssize_t n) noexcept nogil:
    return min(<Py_ssize_t>(draw(draws) * n), n - 1)


cdef inline void add_row(
    int32_t* sums, const int32_t* inputs, int sign, Py_ssize_t length
) noexcept nogil:
    cdef vsign signs = v_sign(v_set(sign))
    cdef Py_ssize_t k
    for k in range(length // LANES):
        v_store(sums + k * LANES,
                v_add_signed(v_load(sums + k * LANES), v_load(inputs + k * LANES), signs))


cdef inline void flip_single(Single* walker, Py_ssize_t index) noexcept nogil:
    cdef Net* net = &walker.net
    cdef int layer = 0
    cdef Py_ssize_t unit = 0, source = index
    cdef const int32_t* inputs = net.columns
    if not net.perceptron:
        while index >= net.first_weight[layer + 1]:
            layer += 1
        unit = net.first_unit[layer] + (index - net.first_weight[layer]) // net.sizes[layer]
        source = (index - net.first_weight[layer]) % net.sizes[layer]
        if layer:
            inputs = walker.signs + net.first_unit[layer - 1] * net.stride
        walker.stale[unit] = True
    net.weights[index] = -net.weights[index]
    add_row(net.sums + unit * net.stride, inputs + source * net.stride, net.weights[index],
            net.stride)


cdef void propagate_single(Single* walker) noexcept nogil:
    """Pass the switches of stale hidden units upward."""
    cdef Net* net = &walker.net
    cdef int layer
    cdef Py_ssize_t source, unit, index, row, k
    cdef vint now
    cdef vmask switched
    cdef unsigned any_switched
    for layer in range(1, net.n_layers):
        for source in range(net.sizes[layer]):
            index = net.first_unit[layer - 1] + source
            if not walker.stale[index]:
                continue
            walker.stale[index] = False
            any_switched = 0
            for k in range(net.stride // LANES):
                row = index * net.stride + k * LANES
                now = activation(v_load(net.sums + row))
                switched = v_less(v_xor(now, v_load(walker.signs + row)), v_set(0))
                any_switched |= m_bits(switched)
                v_store(walker.signs + row, now)
                v_store(net.work + k * LANES, v_select(switched, now, v_set(0)))
            for unit in range(net.sizes[layer + 1] if any_switched else 0):
                index = net.first_unit[layer] + unit
                walker.stale[index] = True
                add_row(net.sums + index * net.stride, net.work,
                        net.weights[weight_index(net, layer, unit) + source], net.stride)


cdef inline int count_single(Single* walker) noexcept nogil:
    cdef Net* net = &walker.net
    cdef Py_ssize_t n_outputs = net.sizes[net.n_layers], k, other, left
    cdef const int32_t* outputs = net.sums + net.first_unit[net.n_layers - 1] * net.stride
    cdef vint best, winner, value, label, zero = v_set(0)
    cdef vmask better
    cdef unsigned wrong
    cdef int errors = 0
    if net.n_layers > 1:
        propagate_single(walker)
    for k in range((net.n_train + LANES - 1) // LANES):
        best = v_load(outputs + k * LANES)
        if net.perceptron:
            wrong = m_bits(v_less(best, zero))
        else:
            winner = v_add(v_right(best, 31), v_set(1)) if n_outputs == 1 else zero
            for other in range(1, n_outputs):
                value = v_load(outputs + other * net.stride + k * LANES)
                better = v_less(best, value)
                best = v_max(best, value)
                winner = v_select(better, v_set(other), winner)
            label = v_load(net.labels + k * LANES)
            wrong = m_bits(v_less(zero, v_xor(winner, label)))
        left = net.n_train - k * LANES
        errors += count_bits(wrong if left >= LANES else wrong & ((1U << left) - 1))
    return errors


cdef void start_single(Single* walker) noexcept nogil:
    """Compute the sums from nothing: as if every unit were off, then propagated."""
    cdef Net* net = &walker.net
    cdef Py_ssize_t unit, source, row, index
    cdef int layer, total
    cdef const int8_t* weights
    for layer in range(net.n_layers):
        for unit in range(net.sizes[layer + 1]):
            index = net.first_unit[layer] + unit
            weights = net.weights + weight_index(net, layer, unit)
            walker.stale[index] = True
            total = -(net.sizes[layer] // 2) - 1
            for source in range(net.sizes[layer]):
                total += weights[source] < 0
            for row in range(net.stride):
                walker.signs[index * net.stride + row] = -1
                net.sums[index * net.stride + row] = total if layer else net.offsets[row]
            for source in range(0 if layer else net.sizes[0]):
                if weights[source] > 0:
                    add_row(net.sums + index * net.stride, net.columns + source * net.stride, 1,
                            net.stride)


cdef bint is_flat(
    const int64_t* visits, const double* entropy, Py_ssize_t low, Py_ssize_t high, double flatness
) noexcept nogil:
    cdef double total = 0, n_found = 0
    cdef Py_ssize_t level
    for level in range(low, high + 1):
        total += visits[level]
        n_found += entropy[level] > 0
    for level in range(low, high + 1):
        if entropy[level] > 0 and fabs(visits[level] * n_found - total) >= (1 - flatness) * total:
            return False
    return total > 0


def classic_walk(model, state, schedule, int64_t n_steps):
    """Make up to ``n_steps`` proposals, updating a ClassicState in place."""
    cdef Single walker
    cdef Net* net = &walker.net
    describe(net, model)
    cdef Py_ssize_t n_units = net.first_unit[net.n_layers], size = 2 * n_units * net.stride
    cdef int32_t[::1] memory = aligned_zeros((2 * size + net.stride,), np.int32)
    cdef int8_t[::1] stale = np.zeros(n_units, np.int8)
    cdef int8_t[::1] weights = state.weights
    cdef int8_t[:, ::1] kept = state.kept
    cdef int32_t[::1] order = state.order
    cdef int64_t[::1] visits = state.visits
    cdef double[::1] entropy = state.entropy
    net.weights, net.sums, net.work = &weights[0], &memory[0], &memory[2 * size]
    walker.signs, walker.stale = net.sums + size // 2, &stale[0]

    cdef uint32_t[:, ::1] streams = state.streams
    cdef float[::1] drawn = state.draws
    expect(len(weights) == len(order) == kept.shape[1] == model.n_sites, "the walker")
    expect(0 <= state.order.min() and state.order.max() < len(order), "the walker")
    expect(0 <= state.low <= state.high < len(visits) == len(entropy) == net.n_train + 1, "tallies")
    expect(len(streams) == 4 and streams.shape[1] == len(drawn) == LANES, "random streams")
    expect(0 <= state.n_draws_used <= LANES, "random streams")
    cdef uint32_t* seeds = &streams[0, 0]
    cdef float* ready = &drawn[0]
    cdef Draws draws
    draws.stream, draws.used = load_stream(seeds), state.n_draws_used
    memcpy(draws.ready, ready, sizeof(draws.ready))

    cdef double flatness = schedule.flatness, final_log_f = schedule.final_log_f
    cdef double global_move_rate = schedule.global_move_rate, log_f = state.log_f, gain
    cdef int64_t interval = schedule.check_interval, step = state.n_steps
    cdef int64_t stop = step + n_steps, n_kept_visits = state.n_kept_visits
    cdef int64_t n_round_trips = state.n_round_trips, until_check = interval - step % interval
    cdef Py_ssize_t n = weights.shape[0], n_flips, j, pick
    cdef int low = state.low, high = state.high, lowest = state.lowest, floor = state.floor
    cdef int energy, proposed, middle = state.middle
    cdef bint crossed = state.crossed, accepted

    with nogil:
        start_single(&walker)
        energy = count_single(&walker)
        while step < stop and log_f >= final_log_f:
            n_flips = 1 + draw_below(&draws, n) if draw(&draws) <= global_move_rate else 1
            if n_flips > 1:
                memcpy(net.sums + size, net.sums, size * sizeof(int32_t))
            for j in range(n_flips):
                pick = j + draw_below(&draws, n - j)
                order[j], order[pick] = order[pick], order[j]
                flip_single(&walker, order[j])
            proposed = count_single(&walker)
            if low <= proposed <= high:
                gain = entropy[energy] - entropy[proposed]
                accepted = gain >= 0 or not low <= energy <= high or draw(&draws) <= exp(gain)
            else:
                accepted = not low <= energy <= high
            if accepted:
                energy = proposed
            elif n_flips > 1:
                memcpy(net.sums, net.sums + size, size * sizeof(int32_t))
                for j in range(n_flips):
                    net.weights[order[j]] = -net.weights[order[j]]
            else:
                flip_single(&walker, order[0])
                propagate_single(&walker)

            # A proposal that was refused, for whatever reason, is a visit to the present level.
            if entropy[energy] == 0:
                memset(&visits[0], 0, visits.shape[0] * sizeof(int64_t))
            entropy[energy] += log_f
            visits[energy] += 1
            if floor <= energy < lowest:
                lowest, n_kept_visits, n_round_trips = energy, 0, 0
            if energy == lowest:
                n_round_trips += crossed
                n_kept_visits += 1
                pick = n_kept_visits - 1
                if pick >= kept.shape[0]:
                    pick = draw_below(&draws, n_kept_visits)
                if pick < kept.shape[0]:
                    memcpy(&kept[pick, 0], net.weights, n)
            crossed = energy >= middle or (crossed and energy != lowest)

            step += 1
            until_check -= 1
            if until_check == 0:
                until_check = interval
                if is_flat(&visits[0], &entropy[0], low, high, flatness):
                    log_f /= 2
                    memset(&visits[0], 0, visits.shape[0] * sizeof(int64_t))

    store_stream(seeds, &draws.stream)
    memcpy(ready, draws.ready, sizeof(draws.ready))
    state.n_draws_used, state.log_f, state.n_steps = draws.used, log_f, step
    state.lowest, state.n_kept_visits = lowest, n_kept_visits
    state.n_round_trips, state.crossed = n_round_trips, crossed
