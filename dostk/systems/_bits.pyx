"""Ising spins with couplings of one size, at one bit to a spin: multi-spin coding.

A vector holds one site of 512 replicas; replica r is bit r % 32 of lane r // 32. A bond is *broken*
if it has the higher of its two energies. A flip's chance depends only on the site's degree, and on
whether it has 0, 1, 2 or more broken bonds, since from 3 on the energy cannot rise.
"""

cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from vector cimport (
    LANES, Stream, load_stream, lowest_bit, m_bits, m_or, random_bits, store_stream, v_add, v_and,
    v_left, v_less, v_load, v_or, v_right, v_set, v_store, v_store8, v_sub, v_xor, vint,
)

import numpy as np

cpdef enum:
    N_REPLICAS = 512
    MOST_DEGREE = 6
    N_CLASSES = 4

cdef enum:
    N_DIGITS = 32  # of a chance, and of a count
    SURE_DIGITS = 11  # with fewer, some replica is nearly always left undecided


cdef struct Graph:
    const int32_t* starts  # of each site's links
    const int32_t* links  # pairs: the neighbour, and -1 if the coupling is negative or else 0
    const int32_t* bonds  # triples: two sites, and that sign
    Py_ssize_t n_sites, n_bonds


cdef inline vint word(const int32_t* words, Py_ssize_t site) noexcept nogil:
    return v_load(words + site * LANES)


cdef inline vint toss(
    Stream* stream, const uint8_t* digits, vint one, vint two, vint three
) noexcept nogil:
    """Set each replica's bit with the chance of its class, by random bits of its own.

    A replica stops at the k-th binary digit of its chance with the probability 2^-k, and takes that
    digit. Bit c of ``digits[k]`` is the digit of class c.
    """
    cdef vint zero = v_set(0), waiting = v_set(-1), won = zero, stopping
    cdef vint[N_CLASSES] classes = [v_xor(waiting, one), v_xor(one, two), v_xor(two, three), three]
    cdef vint[1 << N_CLASSES] unions
    cdef int k, other
    unions[0] = zero
    for k in range(N_CLASSES):
        for other in range(1 << k):
            unions[(1 << k) + other] = v_or(classes[k], unions[other])
    for k in range(N_DIGITS):
        if k >= SURE_DIGITS and not m_bits(m_or(v_less(waiting, zero), v_less(zero, waiting))):
            break
        stopping = v_and(waiting, random_bits(stream))
        won, waiting = v_or(won, v_and(stopping, unions[digits[k]])), v_xor(waiting, stopping)
    return won


cdef void sweep(
    Graph graph, int32_t* words, uint32_t* seeds, const uint8_t* digits, int32_t turned
) noexcept nogil:
    """``turned`` is -1 at a negative temperature, where whole bonds play the part of broken."""
    cdef Stream stream = load_stream(seeds)
    cdef vint own, one, two, three, broken
    cdef Py_ssize_t site, k, degree
    for site in range(graph.n_sites):
        own = v_xor(word(words, site), v_set(turned))
        one = two = three = v_set(0)  # at least so many bonds are broken
        for k in range(graph.starts[site], graph.starts[site + 1]):
            broken = v_xor(own, word(words, graph.links[2 * k]))
            broken = v_xor(broken, v_set(graph.links[2 * k + 1]))
            three = v_or(three, v_and(two, broken))
            two = v_or(two, v_and(one, broken))
            one = v_or(one, broken)
        degree = graph.starts[site + 1] - graph.starts[site]
        own = toss(&stream, digits + degree * N_DIGITS, one, two, three)
        v_store(words + site * LANES, v_xor(word(words, site), own))
    store_stream(seeds, &stream)


cdef void spell(const uint32_t* chances, uint8_t* digits) noexcept nogil:
    cdef int kind, k
    for _ in range(MOST_DEGREE + 1):
        for k in range(N_DIGITS):
            digits[k] = 0
            for kind in range(N_CLASSES):
                digits[k] |= (chances[kind] >> (N_DIGITS - 1 - k) & 1) << kind
        chances += N_CLASSES
        digits += N_DIGITS


cdef void count_broken(Graph graph, const int32_t* words, int32_t* counts) noexcept nogil:
    """Add up bond by bond in vertical counters. A carry waits at its digit for a second one."""
    cdef vint[N_DIGITS] sums, carries
    cdef int32_t[LANES] lanes
    cdef vint term, odd, carry, one = v_set(1)
    cdef const int32_t* bond = graph.bonds
    cdef Py_ssize_t number, k, bit, lane, n_digits = 0
    while graph.n_bonds >> n_digits:
        sums[n_digits] = v_set(0)
        n_digits += 1
    for number in range(graph.n_bonds):
        term = v_xor(v_xor(word(words, bond[0]), word(words, bond[1])), v_set(bond[2]))
        bond, k = bond + 3, 0
        while number >> k & 1:
            odd = v_xor(sums[k], carries[k])
            carry = v_or(v_and(sums[k], carries[k]), v_and(odd, term))
            sums[k] = v_xor(odd, term)
            term, k = carry, k + 1
        carries[k] = term
    for bit in range(32):
        term = v_set(0)
        for k in reversed(range(n_digits)):
            term = v_add(v_left(term, 1), v_and(v_right(sums[k], bit), one))
            if graph.n_bonds >> k & 1:
                term = v_add(term, v_and(v_right(carries[k], bit), one))
        v_store(lanes, term)
        for lane in range(LANES):
            counts[32 * lane + bit] = lanes[lane]


@cython.final
cdef class Replicas:
    cdef const int32_t[::1] starts
    cdef const int32_t[:, ::1] links, bonds
    cdef const int64_t[:, ::1] scores
    cdef int32_t[:, ::1] words
    cdef Graph graph

    def __init__(self, path, int32_t[:, ::1] words not None):
        self.starts, self.links, self.bonds = path.starts, path.links, path.bonds
        self.scores, self.words = path.scores, words
        if words.shape[0] + 1 != self.starts.shape[0] or words.shape[1] != LANES:
            raise ValueError("The states do not have the system's shape.")
        self.graph = Graph(
            &self.starts[0], &self.links[0, 0], &self.bonds[0, 0], len(words), len(self.bonds)
        )

    def cool(
        self, uint32_t[:, ::1] seeds not None, const uint32_t[:, :, ::1] chances not None,
        int32_t turned, int n_sweeps, const int64_t[::1] filmed not None,
        int8_t[:, :, ::1] frames not None,
    ):
        """Make ``n_sweeps`` for each rung of ``chances``, which are by degree and class.

        After a rung whose entry in ``filmed`` is not -1, that bit of each lane goes into a frame.
        Return the broken bonds at the start and after each rung, and outliers with their scores.
        """
        cdef int32_t[:, ::1] counts = np.empty((len(chances) + 1, N_REPLICAS), np.int32)
        cdef int8_t[:, ::1] outliers = np.empty((3, len(self.words)), np.int8)
        cdef int64_t[::1] best = np.full(3, 2**62, np.int64)
        cdef uint8_t[(MOST_DEGREE + 1) * N_DIGITS] digits
        cdef int32_t* words = &self.words[0, 0]
        cdef Py_ssize_t rung, site, frame = 0
        cdef vint on
        if seeds.shape[0] != 4 or seeds.shape[1] != LANES:
            raise ValueError("The random streams have the wrong shape.")
        with nogil:
            count_broken(self.graph, words, &counts[0, 0])
            for rung in range(chances.shape[0]):
                spell(&chances[rung, 0, 0], digits)
                for _ in range(n_sweeps):
                    sweep(self.graph, words, &seeds[0, 0], digits, turned)
                count_broken(self.graph, words, &counts[rung + 1, 0])
                self.keep_outliers(&counts[rung + 1, 0], &best[0], &outliers[0, 0])
                if filmed[rung] >= 0:
                    for site in range(self.graph.n_sites):
                        on = v_and(v_right(word(words, site), filmed[rung]), v_set(1))
                        v_store8(&frames[site, frame, 0], v_sub(v_add(on, on), v_set(1)))
                    frame += 1
        return np.asarray(counts), np.asarray(outliers), np.asarray(best)

    cdef void keep_outliers(
        self, const int32_t* counts, int64_t* best, int8_t* outliers
    ) noexcept nogil:
        cdef Py_ssize_t kind, replica, chosen, site, n_sites = self.graph.n_sites
        cdef const int32_t* lane
        for kind in range(3):
            chosen = -1
            for replica in range(N_REPLICAS):
                if self.scores[counts[replica], kind] < best[kind]:
                    best[kind], chosen = self.scores[counts[replica], kind], replica
            if chosen >= 0:
                lane = &self.words[0, chosen // 32]
                for site in range(n_sites):
                    outliers[site] = 2 * (lane[site * LANES] >> chosen % 32 & 1) - 1
            outliers += n_sites


def inherit(uint64_t[:] column not None, const int64_t[::1] parents not None):
    """Give each bit of every word the value of the bit that is its parent."""
    cdef uint64_t[8][256] table  # by byte of a word, and its value: the bits that come from it
    cdef uint64_t[64] children = [0] * 64
    cdef uint64_t new
    cdef Py_ssize_t bit, byte, value, site
    with nogil:
        for bit in range(64):
            children[parents[bit]] |= <uint64_t>1 << bit
        for byte in range(8):
            table[byte][0] = 0
            for value in range(1, 256):
                bit = 8 * byte + lowest_bit(value)
                table[byte][value] = table[byte][value & (value - 1)] | children[bit]
        for site in range(column.shape[0]):
            new = 0
            for byte in range(8):
                new |= table[byte][<uint8_t>(column[site] >> 8 * byte)]
            column[site] = new
