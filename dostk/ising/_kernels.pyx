"""The vector kernels of the Ising model: one Gibbs chain per lane."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from vector cimport *

import numpy as np

from dostk._simd.arrays import aligned_zeros


cdef struct Model:
    Py_ssize_t n
    const float* couplings
    const float* fields
    const float* base  # the fields at beta = 0
    float* spins  # (n, LANES)
    float beta


cdef inline vfloat term(const float* row, const float* spins, Py_ssize_t j) noexcept nogil:
    return f_mul(f_set(row[j]), f_load(spins + j * LANES))


cdef inline vfloat local_field(const Model* model, Py_ssize_t i) noexcept nogil:
    """Return the field on spin i, less the base. Four sums hide the latency of an addition."""
    cdef const float* row = model.couplings + i * model.n
    cdef const float* spins = model.spins
    cdef vfloat a = f_set(model.fields[i] - model.base[i]), b = f_set(0), c = b, d = b
    cdef Py_ssize_t j
    for j in range(model.n >> 2):
        a = f_add(a, term(row, spins, 4 * j))
        b = f_add(b, term(row, spins, 4 * j + 1))
        c = f_add(c, term(row, spins, 4 * j + 2))
        d = f_add(d, term(row, spins, 4 * j + 3))
    for j in range(model.n & ~3, model.n):
        a = f_add(a, term(row, spins, j))
    return f_add(f_add(a, b), f_add(c, d))


cdef inline vfloat draw_sign(Stream* stream, vfloat field) noexcept nogil:
    """Return +1 with probability sigmoid(2 field), else -1."""
    cdef vfloat u = random_uniform(stream)
    cdef vfloat noise = f_log(f_div(u, f_max(f_sub(f_set(1), u), f_set(1e-9))))
    return f_select(f_less(noise, f_add(field, field)), f_set(1), f_set(-1))


cdef inline vfloat sweep(const Model* model, Stream* stream) noexcept nogil:
    """Draw each spin in turn. Return the change of the energy less the base's, as all do."""
    cdef vfloat change = f_set(0), field, spin
    cdef Py_ssize_t i
    for i in range(model.n):
        field = local_field(model, i)
        spin = draw_sign(stream, f_add(f_set(model.base[i]), f_mul(f_set(model.beta), field)))
        change = f_add(change, f_mul(f_sub(spin, f_load(model.spins + i * LANES)), field))
        f_store(model.spins + i * LANES, spin)
    return change


cdef vfloat flip_together(
    const Model* model, Stream* stream, const int32_t* members, Py_ssize_t size
) noexcept nogil:
    """Keep or negate a whole set of spins, which single flips could not carry over a barrier."""
    cdef vfloat pull = f_set(0), base_pull = f_set(0), field, spin, sign
    cdef Py_ssize_t a, b, i
    for a in range(size):
        i = members[a]
        field = f_set(model.fields[i] - model.base[i])
        if size < model.n:
            field = local_field(model, i)
            for b in range(size):
                field = f_sub(field, term(model.couplings + i * model.n, model.spins, members[b]))
        spin = f_load(model.spins + i * LANES)
        pull = f_add(pull, f_mul(spin, field))
        base_pull = f_add(base_pull, f_mul(spin, f_set(model.base[i])))
    sign = draw_sign(stream, f_add(base_pull, f_mul(f_set(model.beta), pull)))
    for a in range(size):
        i = members[a]
        f_store(model.spins + i * LANES, f_mul(f_load(model.spins + i * LANES), sign))
    return f_mul(f_sub(sign, f_set(1)), pull)


def run_chains(
    const float[:, ::1] couplings,
    const float[::1] fields,
    const float[::1] base,
    const int32_t[::1] members,
    const int32_t[::1] edges,
    const double[::1] betas,
    int8_t[:, :, ::1] spins,
    uint32_t[:, :, ::1] streams,
    uint16_t[:, :, :] history,
    double[:, :, :] energies,
):
    """Make one sweep per entry of ``betas``, in groups of 16 chains.

    The model at beta has the log weight ``base . s + beta * (energy(s) - base . s)``.

    members, edges  IN      sets of spins that also flip together: members[edges[k]:edges[k + 1]]
    spins           IN/OUT  (groups, n, 16)
    history         OUT     (n, groups, sweeps) or None: a bit per chain, set for +1
    energies        OUT     (groups, 16, sweeps) or None: energy(s) - base . s before each sweep
    """
    cdef Py_ssize_t n = fields.shape[0], group, step, i, k
    cdef float[::1] work = aligned_zeros((n * LANES,), np.float32)
    cdef Model model = Model(n, &couplings[0, 0], &fields[0], &base[0], &work[0], 1)
    cdef bint recording = history is not None, weighing = energies is not None
    cdef double[LANES] energy
    cdef float[LANES] lanes
    cdef Stream stream
    cdef vfloat change, field
    with nogil:
        for group in range(spins.shape[0]):
            stream = load_stream(&streams[group, 0, 0])
            for i in range(n):
                f_store(&work[i * LANES], f_from_int(v_load8(&spins[group, i, 0])))
            for k in range(LANES):
                energy[k] = 0
            for i in range(n if weighing else 0):
                field = f_add(local_field(&model, i), f_set(fields[i] - base[i]))
                f_store(lanes, f_mul(field, f_load(&work[i * LANES])))
                for k in range(LANES):
                    energy[k] += 0.5 * lanes[k]
            for step in range(betas.shape[0]):
                model.beta = betas[step]
                change = sweep(&model, &stream)
                for k in range(edges.shape[0] - 1):
                    change = f_add(change, flip_together(
                        &model, &stream, &members[edges[k]], edges[k + 1] - edges[k]
                    ))
                f_store(lanes, change)
                for k in range(LANES if weighing else 0):
                    energies[group, k, step] = energy[k]
                    energy[k] += lanes[k]
                for i in range(n if recording else 0):
                    history[i, group, step] = m_bits(f_less(f_set(0), f_load(&work[i * LANES])))
            for i in range(n):
                v_store8(&spins[group, i, 0],
                         v_select(f_less(f_set(0), f_load(&work[i * LANES])), v_set(1), v_set(-1)))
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
