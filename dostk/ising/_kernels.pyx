"""The vector kernels of the Ising model: one Gibbs chain per lane."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from vector cimport *

import numpy as np

from dostk._simd.arrays import aligned_zeros


cdef struct Model:
    Py_ssize_t n
    const float* couplings
    const float* fields
    const float* synchrony  # by the number of spins that are +1, or NULL
    const float* base  # (n, LANES): the fields at beta = 0, or NULL for none
    const int8_t* clamped  # (n, LANES), or NULL
    float* spins  # (n, LANES)
    int32_t[LANES] count  # of the spins that are +1, if there is a synchrony term
    float beta


cdef inline vfloat term(const float* row, const float* spins, Py_ssize_t j) noexcept nogil:
    return f_mul(f_set(row[j]), f_load(spins + j * LANES))


cdef inline vfloat local_field(const Model* model, Py_ssize_t i) noexcept nogil:
    """Return the field of the pairwise terms on spin i. Four sums hide an addition's latency."""
    cdef const float* row = model.couplings + i * model.n
    cdef const float* spins = model.spins
    cdef vfloat a = f_set(model.fields[i]), b = f_set(0), c = b, d = b
    cdef Py_ssize_t j
    for j in range(model.n >> 2):
        a = f_add(a, term(row, spins, 4 * j))
        b = f_add(b, term(row, spins, 4 * j + 1))
        c = f_add(c, term(row, spins, 4 * j + 2))
        d = f_add(d, term(row, spins, 4 * j + 3))
    for j in range(model.n & ~3, model.n):
        a = f_add(a, term(row, spins, j))
    return f_add(f_add(a, b), f_add(c, d))


cdef inline vint is_on(vfloat spin) noexcept nogil:
    return v_select(f_less(f_set(0), spin), v_set(1), v_set(0))


cdef inline vfloat half_rise(const Model* model, vint to, vint start) noexcept nogil:
    return f_mul(f_set(0.5), f_sub(f_gather(model.synchrony, to), f_gather(model.synchrony, start)))


cdef inline vfloat draw_sign(Stream* stream, vfloat field) noexcept nogil:
    """Return +1 with probability sigmoid(2 field), else -1."""
    cdef vfloat u = random_uniform(stream)
    cdef vfloat noise = f_log(f_div(u, f_max(f_sub(f_set(1), u), f_set(1e-9))))
    return f_select(f_less(noise, f_add(field, field)), f_set(1), f_set(-1))


cdef inline vfloat sweep(Model* model, Stream* stream, bint backward) noexcept nogil:
    """Draw each spin in turn. Return the change of the log weight less the base's."""
    cdef vfloat change = f_set(0), field, pull, base, spin, old
    cdef vint count = v_load(model.count)
    cdef Py_ssize_t turn, i
    for turn in range(model.n):
        i = model.n - 1 - turn if backward else turn
        field, old = local_field(model, i), f_load(model.spins + i * LANES)
        if model.synchrony != NULL:
            count = v_sub(count, is_on(old))
            field = f_add(field, half_rise(model, v_add(count, v_set(1)), count))
        pull = field
        if model.base != NULL:
            base = f_load(model.base + i * LANES)
            field = f_sub(field, base)
            pull = f_add(base, f_mul(f_set(model.beta), field))
        spin = draw_sign(stream, pull)
        if model.clamped != NULL:
            spin = f_select(v_less(v_set(0), v_load8(model.clamped + i * LANES)), old, spin)
        if model.synchrony != NULL:
            count = v_add(count, is_on(spin))
        change = f_add(change, f_mul(f_sub(spin, old), field))
        f_store(model.spins + i * LANES, spin)
    v_store(model.count, count)
    return change


cdef vfloat flip_together(
    Model* model, Stream* stream, const int32_t* members, Py_ssize_t size
) noexcept nogil:
    """Keep or negate a whole set of spins, which single flips could not carry over a barrier."""
    cdef vfloat pull = f_set(0), field, spin, sign
    cdef vint count = v_load(model.count), other = count
    cdef Py_ssize_t a, b, i
    for a in range(size):
        i = members[a]
        field = f_set(model.fields[i])
        if size < model.n:
            field = local_field(model, i)
            for b in range(size):
                field = f_sub(field, term(model.couplings + i * model.n, model.spins, members[b]))
        spin = f_load(model.spins + i * LANES)
        pull, other = f_add(pull, f_mul(spin, field)), v_sub(other, v_from_float(spin))
    if model.synchrony != NULL:
        pull = f_add(pull, half_rise(model, count, other))
    sign = draw_sign(stream, pull)
    for a in range(size):
        i = members[a]
        f_store(model.spins + i * LANES, f_mul(f_load(model.spins + i * LANES), sign))
    v_store(model.count, v_select(f_less(sign, f_set(0)), other, count))
    return f_mul(f_sub(sign, f_set(1)), pull)


cdef void add_lanes(double* totals, vfloat values) noexcept nogil:
    cdef float[LANES] lanes
    cdef int lane
    f_store(lanes, values)
    for lane in range(LANES):
        totals[lane] += lanes[lane]


cdef void start_group(
    Model* model, const int8_t* spins, double* gaps, bint weighing
) noexcept nogil:
    cdef vint count = v_set(0)
    cdef vfloat field
    cdef Py_ssize_t i
    for i in range(model.n):
        f_store(model.spins + i * LANES, f_from_int(v_load8(spins + i * LANES)))
        count = v_add(count, is_on(f_load(model.spins + i * LANES)))
    v_store(model.count, count)
    for i in range(LANES):
        gaps[i] = model.synchrony[model.count[i]] if model.synchrony != NULL else 0
    for i in range(model.n if weighing else 0):
        field = f_mul(f_set(0.5), f_add(local_field(model, i), f_set(model.fields[i])))
        if model.base != NULL:
            field = f_sub(field, f_load(model.base + i * LANES))
        add_lanes(gaps, f_mul(field, f_load(model.spins + i * LANES)))


def run_chains(
    const float[:, ::1] couplings,
    const float[::1] fields,
    const float[::1] synchrony,
    const int32_t[::1] members,
    const int32_t[::1] edges,
    const double[::1] betas,
    bint backward,
    int8_t[:, :, ::1] spins,
    uint32_t[:, :, ::1] streams,
    const float[:, :, ::1] base,
    const int8_t[:, :, ::1] clamped,
    uint16_t[:, :, :] history,
    double[:, :, :] gaps,
):
    """Make one sweep per entry of ``betas``, in groups of 16 chains.

    With w the model's log weight, a chain's at beta is ``base . s + beta * (w(s) - base . s)``.

    synchrony       IN      (n + 1,) or None: the term for each number of spins that are +1
    members, edges  IN      sets of spins that also flip together: members[edges[k]:edges[k + 1]].
                            There may be none with a base or clamps
    backward        IN      take the spins in reverse order
    spins           IN/OUT  (groups, n, 16)
    base            IN      (groups, n, 16); or None, and then beta is 1
    clamped         IN      (groups, n, 16) or None: 1 where a spin stays as it is
    history         OUT     (n, groups, sweeps) or None: a bit per chain, set for +1
    gaps            OUT     (groups, 16, sweeps + 1) or None: w(s) - base . s before the first sweep
                            and after each
    """
    cdef Py_ssize_t n = fields.shape[0], group, step, i, k
    cdef float[::1] work = aligned_zeros((n * LANES,), np.float32)
    cdef bint recording = history is not None, weighing = gaps is not None
    cdef bint has_base = base is not None, has_clamps = clamped is not None
    cdef double[LANES] gap
    cdef Stream stream
    cdef vfloat change
    cdef Model model
    if couplings.shape[0] != n or couplings.shape[1] != n or spins.shape[1] != n or (
        synchrony is not None and synchrony.shape[0] != n + 1
    ):
        raise ValueError("The couplings, the fields and the synchrony do not match in shape.")
    model.n, model.couplings, model.fields, model.spins = n, &couplings[0, 0], &fields[0], &work[0]
    model.synchrony = NULL
    if synchrony is not None:
        model.synchrony = &synchrony[0]
    with nogil:
        for group in range(spins.shape[0]):
            stream = load_stream(&streams[group, 0, 0])
            model.base = &base[group, 0, 0] if has_base else NULL
            model.clamped = &clamped[group, 0, 0] if has_clamps else NULL
            start_group(&model, &spins[group, 0, 0], gap, weighing)
            for step in range(betas.shape[0] + 1):
                for k in range(LANES if weighing else 0):
                    gaps[group, k, step] = gap[k]
                if step == betas.shape[0]:
                    break
                model.beta = betas[step]
                change = sweep(&model, &stream, backward)
                for k in range(edges.shape[0] - 1):
                    change = f_add(change, flip_together(
                        &model, &stream, &members[edges[k]], edges[k + 1] - edges[k]
                    ))
                if weighing:
                    add_lanes(gap, change)
                for i in range(n if recording else 0):
                    history[i, group, step] = m_bits(f_less(f_set(0), f_load(&work[i * LANES])))
            for i in range(n):
                v_store8(&spins[group, i, 0], v_from_float(f_load(&work[i * LANES])))
            store_stream(&streams[group, 0, 0], &stream)


def count_pairs(const uint64_t[:, ::1] bits, int64_t[:, ::1] counts):
    """Add to ``counts[i, j]`` the number of bits that are set in both row i and row j."""
    cdef Py_ssize_t n_words = bits.shape[1], i, j, word
    cdef const uint64_t* first
    cdef const uint64_t* second
    cdef int64_t total
    with nogil:
        for i in range(bits.shape[0]):
            first = &bits[i, 0]
            for j in range(i + 1):
                second, total = &bits[j, 0], 0
                for word in range(n_words):
                    total += count_bits(first[word] & second[word])
                counts[i, j] += total
                counts[j, i] = counts[i, j]
