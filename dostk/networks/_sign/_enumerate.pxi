# Exact enumeration. The lanes differ in weights that the caller has set, and a Gray code runs
# through the first weights, so that each step is one flip.

def enumerate_networks(
    Walkers walkers not None, int n_bits, int64_t[::1] counts not None, int32_t[:, ::1] energies
):
    """Visit all settings of the first ``n_bits`` weights, which start at -1.

    Adds the errors of each network to ``counts``. Unless ``energies`` is None, its row t takes
    the errors at step t, when weight i is +1 if bit i of ``t ^ (t >> 1)`` is set.
    """
    cdef Net* net = &walkers.model
    # One histogram per lane: consecutive additions to one counter would wait for each other.
    cdef int32_t[:, ::1] tallies = np.zeros((net.n_train + 1, LANES), np.int32)
    cdef int32_t[32] layers, units, sources
    cdef int32_t[LANES] found
    cdef Hinge hinge = error_hinge()
    cdef Flip pending = no_flip(), trial
    cdef vint errors, base
    cdef int64_t step
    cdef int bit, lane, layer = 0, last = 0
    cdef bint listing = energies is not None

    expect(0 <= n_bits <= min(len(walkers.states), 30) and len(counts) == net.n_train + 1, "counts")
    expect(not listing or (len(energies) == 1 << n_bits and energies.shape[1] == LANES), "a list")
    for bit in range(max(n_bits, 1)):
        if bit == net.first_weight[layer + 1]:
            layer += 1
        layers[bit] = layer
        units[bit] = (bit - net.first_weight[layer]) // net.sizes[layer]
        sources[bit] = (bit - net.first_weight[layer]) % net.sizes[layer]
    with nogil:
        focus(net, 0, 0)
        base = prepare(net, 0, net.n_train, &hinge)
        errors = cost_of_rows(net, 0, net.n_train, &hinge)
        for step in range(<int64_t>1 << n_bits):
            if step:
                bit = lowest_bit(step)
                if layers[bit] != layers[last] or units[bit] != units[last]:
                    settle(net, &pending)
                    pending = no_flip()
                    focus(net, layers[bit], units[bit])
                    base = prepare(net, 0, net.n_train, &hinge)
                last = bit
                trial.source = sources[bit]
                trial.change = v_negate(v_load8(net.weights + bit * LANES))
                v_store8(net.weights + bit * LANES, trial.change)
                errors = try_flip(net, 0, net.n_train, &hinge, base, &pending, &trial)
                pending = trial
            v_store(found, errors)
            for lane in range(LANES):
                tallies[found[lane], lane] += 1
            if listing:
                v_store(&energies[step, 0], errors)
        settle(net, &pending)
        for step in range(net.n_train + 1):
            for lane in range(LANES):
                counts[step] += tallies[step, lane]
