cdef tiled(matrix):
    """Return a matrix as (column tile, row, 64), with both sides padded to whole tiles."""
    n_rows, n_columns = matrix.shape
    n_tiles = (n_columns + TILE - 1) // TILE
    tiles = aligned_zeros((n_tiles, (n_rows + TILE - 1) // TILE * TILE, TILE), np.float32)
    for tile in range(n_tiles):
        part = matrix[:, tile * TILE : (tile + 1) * TILE]
        tiles[tile, :n_rows, : part.shape[1]] = part
    return tiles


cdef untiled(tiles, n_columns):
    return np.concatenate(list(tiles), axis=1)[:, :n_columns]


cdef void* start_of(array) except NULL:
    cdef uint8_t[::1] raw = array.reshape(-1).view(np.uint8)
    return &raw[0]


cdef dict allocate(Side* side, incoming, biases, streams, Py_ssize_t n_rows):
    side.n_units, side.n_tiles = len(biases), (len(biases) + TILE - 1) // TILE
    if streams.shape != (side.n_tiles, 4, LANES) or incoming.shape[1] != side.n_units:
        raise ValueError("The weights, biases and streams of a layer do not match in shape.")
    arrays = {
        "incoming": tiled(incoming),
        "biases": aligned_zeros((side.n_tiles * TILE,), np.float32),
        "centres": aligned_zeros((side.n_tiles * TILE,), np.float32),
        "values": aligned_zeros((side.n_tiles, n_rows, TILE), np.float32),
        "dots": aligned_zeros((side.n_tiles, n_rows), np.float32),
        "bits": aligned_zeros((side.n_tiles, n_rows), "<u8"),
        "streams": aligned_zeros(streams.shape, np.uint32),
    }
    arrays["biases"][: side.n_units] = biases
    arrays["streams"][:] = streams
    side.incoming = <float*>start_of(arrays["incoming"])
    side.biases = <float*>start_of(arrays["biases"])
    side.centres = <float*>start_of(arrays["centres"])
    side.values = <float*>start_of(arrays["values"])
    side.dots = <float*>start_of(arrays["dots"])
    side.bits = <uint64_t*>start_of(arrays["bits"])
    side.streams = <uint32_t*>start_of(arrays["streams"])
    return arrays


@cython.final
cdef class Machine:
    """An RBM in the kernels' layout, with ``n_chains`` Gibbs chains and all working memory.

    ``streams`` holds one state per tile of visible units, then one per tile of hidden units.
    Methods that take ``side`` read 0 as visible and 1 as hidden.
    """

    cdef Rbm rbm
    cdef Barrier barrier
    cdef int n_workers
    cdef tuple sides, sizes
    cdef uint8_t[::1] lists
    cdef float[:, ::1] sums, mixture
    cdef int32_t[:, ::1] terms, rounded
    cdef uint64_t[:, ::1] transposed

    def __init__(self, weights, visible_biases, hidden_biases, streams, n_chains, n_workers=1):
        cdef Rbm* rbm = &self.rbm
        rbm.n_chains, rbm.half = n_chains, (n_chains + TILE - 1) // TILE * TILE
        split = (len(visible_biases) + TILE - 1) // TILE
        self.sizes = weights.shape
        self.sides = (
            allocate(&rbm.visible, weights.T, visible_biases, streams[:split], 2 * rbm.half),
            allocate(&rbm.hidden, weights, hidden_biases, streams[split:], 2 * rbm.half),
        )
        self.n_workers = n_workers
        n_lists = (max(rbm.visible.n_tiles, rbm.hidden.n_tiles) + 1) * rbm.half
        self.lists = aligned_zeros((n_lists * sizeof(List),), np.uint8)
        self.sums = aligned_zeros((n_workers, TILE * TILE), np.float32)
        self.mixture = aligned_zeros((rbm.hidden.n_tiles * TILE, TILE), np.float32)
        self.terms = aligned_zeros((n_workers, 2 * rbm.half * WORDS), np.int32)
        self.transposed = np.zeros((n_workers, 2 * rbm.half * rbm.visible.n_tiles), np.uint64)

    cdef Worker worker(self, int number, int count):
        return Worker(number, count, &self.barrier, <List*>&self.lists[0],
                      &self.transposed[number, 0], &self.sums[number, 0], &self.terms[number, 0],
                      &self.mixture[0, 0])

    def round_weights(self):
        """From now on, take products in 16 bits."""
        cdef Rbm* rbm = &self.rbm
        size = rbm.visible.n_tiles * rbm.hidden.n_tiles * TILE * WORDS
        self.rounded = aligned_zeros((2, size), np.int32)
        rbm.visible.rounded, rbm.hidden.rounded = &self.rounded[0, 0], &self.rounded[1, 0]
        for tile in range(rbm.hidden.n_tiles):
            for block in range(rbm.visible.n_tiles):
                round_block(rbm, tile, block)

    def weights(self):
        return untiled(self.sides[1]["incoming"], self.sizes[1])[: self.sizes[0]].copy()

    def biases(self, side):
        return self.sides[side]["biases"][: self.sizes[side]].copy()

    def centres(self, side):
        """Return a view that may be written to."""
        return self.sides[side]["centres"][: self.sizes[side]]

    def streams(self):
        return np.concatenate([arrays["streams"] for arrays in self.sides])

    def states(self, side):
        """Return the chains' states, of shape (n_chains, n_units)."""
        words = self.sides[side]["bits"][:, self.rbm.half : self.rbm.half + self.rbm.n_chains]
        packed = np.ascontiguousarray(words.T).view(np.uint8)
        return np.unpackbits(packed, axis=1, count=self.sizes[side], bitorder="little").view(bool)

    def set_states(self, side, states):
        rows = slice(self.rbm.half, self.rbm.half + self.rbm.n_chains)
        values = tiled(states)[:, : self.rbm.n_chains]
        self.sides[side]["values"][:, rows] = values
        packed = np.packbits(values > 0, axis=2, bitorder="little")
        self.sides[side]["bits"][:, rows] = packed.view("<u8")[:, :, 0]

    def run(self, Py_ssize_t n_steps):
        """Make Gibbs steps from the chains' visible states."""
        cdef Worker worker = self.worker(0, 1)
        cdef Rbm* rbm = &self.rbm
        cdef Py_ssize_t step
        with nogil:
            for step in range(n_steps):
                half_step(rbm, &rbm.hidden, &rbm.visible, &worker, rbm.half, rbm.n_chains,
                          KEEP_NOTHING)
                half_step(rbm, &rbm.visible, &rbm.hidden, &worker, rbm.half, rbm.n_chains,
                          KEEP_STATES if step == n_steps - 1 else KEEP_NOTHING)

    def anneal(self, base_biases, const double[::1] betas, double[::1] log_weights):
        """Take the chains through inverse temperatures, and add to their log weights."""
        cdef float[::1] base = tiled(base_biases[None])[:, 0].flatten()
        cdef Worker worker = self.worker(0, 1)
        cdef Py_ssize_t step
        with nogil:
            for step in range(1, betas.shape[0]):
                annealing_step(&self.rbm, &worker, &base[0], betas[step - 1], betas[step],
                               &log_weights[0])

    def reconstruction_error(self, const uint8_t[:, ::1] data, bint grey, const int64_t[::1] rows):
        """Return the mean squared error after one step up and down. Training is not disturbed."""
        cdef Worker worker = self.worker(0, 1)
        cdef Rbm* rbm = &self.rbm
        cdef Update update
        update.data, update.width = &data[0, 0], data.shape[1]
        update.batch, update.n_rows = &rows[0], min(rows.shape[0], rbm.n_chains)
        rbm.grey = grey
        streams = [arrays["streams"].copy() for arrays in self.sides]
        load_batch(rbm, &worker, &update)
        values = self.sides[0]["values"][:, : update.n_rows]
        originals = values.copy()
        with nogil:
            half_step(rbm, &rbm.hidden, &rbm.visible, &worker, 0, update.n_rows, KEEP_NOTHING)
            half_step(rbm, &rbm.visible, &rbm.hidden, &worker, 0, update.n_rows, KEEP_PROBABILITIES)
        for arrays, saved in zip(self.sides, streams):
            arrays["streams"][:] = saved
        return float(np.mean(untiled(values - originals, self.sizes[0]) ** 2))

    def train(self, int number, int count, const uint8_t[:, ::1] data, bint grey,
              const int64_t[:, ::1] batches, const float[::1] rates, float sliding,
              int n_gibbs_steps, bint persistent, const uint8_t[::1] jumps=None):
        """Make one update per batch. ``count`` workers call this at once, each with its number.

        ``data`` is padded to a multiple of 16 columns, and holds 0/1 or, if ``grey``, 0 to 255.
        Persistent chains go on from their hidden states, and first jump where ``jumps`` says so.
        """
        cdef Worker worker = self.worker(number, min(count, self.n_workers))
        cdef Rbm rbm = self.rbm
        cdef Update update
        cdef Py_ssize_t index
        rbm.grey = grey
        update.data, update.width, update.n_rows = &data[0, 0], data.shape[1], batches.shape[1]
        update.n_chains = rbm.n_chains if persistent else update.n_rows
        update.sliding, update.n_gibbs_steps, update.persistent = sliding, n_gibbs_steps, persistent
        with nogil:
            for index in range(batches.shape[0]):
                update.batch, update.rate = &batches[index, 0], rates[index]
                if jumps is not None and jumps[index] and not jump_together(&rbm, &worker, &update):
                    break
                if not learn(&rbm, &worker, &update):
                    break

    def abort(self):
        """Release workers that wait for one that will never come."""
        abort_barrier(&self.barrier)
