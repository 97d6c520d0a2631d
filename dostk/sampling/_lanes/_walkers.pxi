# The walk's door to Python. Every array is typed and its shape checked before a pointer is taken.

cdef int32_t* per_lane(int32_t[:, ::1] array, Py_ssize_t window) except NULL:
    expect(window < array.shape[0] and array.shape[1] == LANES, "the walkers")
    return &array[window, 0]


cdef class BaseWalkers:
    """Sixteen states of a model, one per vector lane, with what the kernel derives from them.

    ``states`` has shape (n_sites, 16) and is updated in place. Nothing else may change it.
    """

    cdef Model model
    cdef state_t[:, ::1] states
    cdef const int32_t[:, ::1] plans
    cdef const int32_t[:, ::1] variables
    cdef int32_t n_values
    cdef bint pair_moves
    cdef state_t[:, :, ::1] frames
    cdef int32_t[:, ::1] frame_costs
    cdef int64_t interval  # between frames, or 0
    cdef Py_ssize_t n_frames

    def __init__(
        self, model, state_t[:, ::1] states not None, const int32_t[:, ::1] variables not None
    ):
        cdef Py_ssize_t index
        self.states, self.plans, self.variables = states, model.sweep.plans, variables
        self.n_values, self.pair_moves = model.variables.n_values, model.steering.pair_moves
        expect(states.shape[0] == model.n_sites and states.shape[1] == LANES, "states")
        expect(0 < variables.shape[0] <= MOST_VARIABLES, "collective variables")
        expect(variables.shape[1] == N_COLUMNS, "collective variables")
        for index in range(self.plans.shape[0]):
            expect(0 < self.plans[index, 1] <= LONGEST_PARTIAL_SWEEP, "a sweep")
            expect(0 <= self.plans[index, 0] <= states.shape[0] - self.plans[index, 1], "a sweep")

    def costs(self):
        """Return each lane's exact cost under the first collective variable."""
        cdef int32_t[::1] costs = np.empty(LANES, np.int32)
        cdef Variable variable = variable_number(&self.variables[0, 0], 0)
        cdef vint second = model_second(&self.model)
        cdef vint cost = model_cost(&self.model, &variable.guide)
        v_store(&costs[0], model_exact(&self.model, cost, &second))
        return np.asarray(costs)

    def locate(self, const state_t[:, ::1] rows not None, const uint64_t[::1] keys not None):
        """Return each row's hash, and its cell of the energy: exactly, and as walkers steer by it.

        This and ``neighbours`` overwrite the states.
        """
        cdef Py_ssize_t n_padded = len(rows) + LANES, batch, first, lane
        cdef uint64_t[::1] hashes = np.empty(n_padded, np.uint64)
        cdef int32_t[:, ::1] cells = np.empty((2, n_padded), np.int32)
        expect(rows.shape[1] == len(keys) == len(self.states), "states")
        with nogil:
            for batch in range((rows.shape[0] + LANES - 1) // LANES):
                first = batch * LANES
                self.load(rows, first, &cells[0, first], &cells[1, first])
                for lane in range(LANES):
                    hashes[first + lane] = hash_of(&self.states[0, 0], len(keys), &keys[0], lane)
        return np.asarray(hashes)[:-LANES], *np.asarray(cells)[:, :-LANES]

    def neighbours(
        self, const state_t[:, ::1] rows not None, int index, uint32_t[:, ::1] seeds not None
    ):
        """Try one move at every site of every row, under the variable with this index.

        Return each row's own cell of the energy; and by (row // 16, site, row % 16), the cell after
        the move and the site's new value.
        """
        cdef Py_ssize_t n_batches = (len(rows) + LANES - 1) // LANES, batch, number
        shape = n_batches, len(self.states), LANES
        cdef int32_t[:, ::1] own = np.empty((2, n_batches * LANES), np.int32)
        cdef int32_t[:, :, ::1] cells = np.empty(shape, np.int32)
        cdef state_t[:, :, ::1] values = np.empty(shape, np.asarray(rows).dtype)
        expect(rows.shape[1] == len(self.states) and 0 <= index < len(self.variables), "states")
        expect(seeds.shape[0] == 4 and seeds.shape[1] == LANES, "random streams")
        cdef Stream stream = load_stream(&seeds[0, 0])
        cdef Variable variable = variable_number(&self.variables[0, 0], index)
        cdef vint second
        with nogil:
            for batch in range(n_batches):
                self.load(rows, batch * LANES, &own[0, batch * LANES], &own[1, batch * LANES])
                second = model_second(&self.model)
                for number in range(self.plans.shape[0]):
                    look_around(&self.model, &stream, self.plan(number), &variable, self.n_values,
                                second, &cells[batch, 0, 0], &values[batch, 0, 0])
        store_stream(&seeds[0, 0], &stream)
        return np.asarray(own)[0, :len(rows)], np.asarray(cells), np.asarray(values)

    cdef int load(
        self, const state_t[:, ::1] rows, Py_ssize_t first, int32_t* exact, int32_t* steering
    ) except -1 nogil:
        """Take on sixteen rows, repeating the last if need be, and write their cells."""
        cdef Variable energy = variable_number(&self.variables[0, 0], 0)
        cdef int lane
        for lane in range(LANES):
            put_state(&self.states[0, 0], rows.shape[1],
                      &rows[min(first + lane, rows.shape[0] - 1), 0], lane)
        model_refresh(&self.model)
        cdef vint second = model_second(&self.model)
        cdef vint cost = model_cost(&self.model, &energy.guide)
        v_store(steering, cell_of(&energy, cost, second, self.n_values))
        cost = model_exact(&self.model, cost, &second)
        v_store(exact, cell_of(&energy, cost, second, self.n_values))
        return 0

    def reload(self):
        """Take note that the states were overwritten."""
        with nogil:
            model_refresh(&self.model)

    def film(
        self, state_t[:, :, ::1] frames not None, int32_t[:, ::1] costs not None, int64_t interval
    ):
        """Let the next ``walk`` or ``cool`` copy the states and their costs, while there is room.

        It does so after each partial sweep or rung that completes an ``interval`` of them.
        ``frames`` has the shape (n_sites, n_frames, 16).
        """
        expect(len(frames) == len(self.states) and frames.shape[1] == len(costs), "frames")
        expect(frames.shape[2] == costs.shape[1] == LANES and interval > 0, "frames")
        self.frames, self.frame_costs, self.interval, self.n_frames = frames, costs, interval, 0

    cdef void take_frame(self, int64_t n_done) noexcept nogil:
        cdef Variable energy
        cdef Py_ssize_t site
        if n_done % self.interval:
            return
        if self.n_frames < self.frame_costs.shape[0]:
            energy = variable_number(&self.variables[0, 0], 0)
            v_store(&self.frame_costs[self.n_frames, 0], model_cost(&self.model, &energy.guide))
            for site in range(self.states.shape[0]):
                memcpy(&self.frames[site, self.n_frames, 0], &self.states[site, 0],
                       LANES * sizeof(state_t))
            self.n_frames += 1
        if self.n_frames == self.frame_costs.shape[0]:
            self.interval = 0

    def scout(self, uint32_t[:, ::1] seeds not None, float beta, int64_t first, int64_t count):
        """Make partial sweeps with the weight exp(-beta * cost)."""
        expect(seeds.shape[0] == 4 and seeds.shape[1] == LANES, "random streams")
        with nogil:
            self.sweep_at(&seeds[0, 0], beta, False, first, count)

    def cool(
        self, uint32_t[:, ::1] seeds not None, const float[::1] betas not None, int64_t first,
        int64_t length, const int32_t[::1] ranks not None, int32_t[:, ::1] costs not None,
        state_t[:, ::1] outliers not None,
    ):
        """Make ``length`` partial sweeps with the weight exp(-beta * level), for each beta.

        ``costs`` takes the costs at the start and after each. ``outliers`` takes the states of the
        lowest cost, the highest cost and the lowest rank; their scores are returned.
        """
        cdef Variable energy = variable_number(&self.variables[0, 0], 0)
        cdef int64_t[::1] best = np.full(3, 2**62, np.int64)
        cdef int64_t[3] scores
        cdef int32_t[LANES] levels
        cdef Py_ssize_t rung, kind, site
        cdef int[3] lanes
        cdef int lane
        expect(seeds.shape[0] == 4 and seeds.shape[1] == LANES, "random streams")
        expect(costs.shape[0] == len(betas) + 1 and costs.shape[1] == LANES, "costs")
        expect(len(outliers) == 3 and outliers.shape[1] == len(self.states), "states")
        expect(len(ranks) == self.variables[0, <int>LAST] + 1, "ranks")
        with nogil:
            v_store(&costs[0, 0], model_cost(&self.model, &energy.guide))
            for rung in range(1, costs.shape[0]):
                self.sweep_at(&seeds[0, 0], betas[rung - 1], True, first, length)
                first += length
                if self.interval:
                    self.take_frame(first // length)
                v_store(&costs[rung, 0], model_cost(&self.model, &energy.guide))
                v_store(levels, cell_of(&energy, v_load(&costs[rung, 0]), v_set(0), 1))
                lanes[0] = lanes[1] = lanes[2] = -1
                for lane in range(LANES):
                    scores[0], scores[1] = costs[rung, lane], -<int64_t>costs[rung, lane]
                    scores[2] = ranks[levels[lane]]
                    for kind in range(3):
                        if scores[kind] < best[kind]:
                            best[kind], lanes[kind] = scores[kind], lane
                for kind in range(3):
                    for site in range(outliers.shape[1] if lanes[kind] >= 0 else 0):
                        outliers[kind, site] = self.states[site, lanes[kind]]
        return np.asarray(best)

    cdef int sweep_at(
        self, uint32_t* seeds, float beta, bint by_level, int64_t first, int64_t count
    ) except -1 nogil:
        cdef int32_t[LANES] energy_only
        cdef Walk walk
        cdef vint second = v_set(0), n_moves
        cdef int64_t index
        cdef Stream stream = load_stream(seeds)
        walk.variables, walk.n_variables, walk.variable = &self.variables[0, 0], 1, energy_only
        walk.bias, walk.n_values, walk.by_level = NULL, 1, by_level
        v_store(energy_only, v_set(0))
        for index in range(first, first + count):
            if by_level:
                self.sweep(&walk, &stream, self.plan(index), &second, &n_moves, &beta)
            else:  # what scouts find names a checkpoint, so their moves must never change
                BaseWalkers.sweep(self, &walk, &stream, self.plan(index), &second, &n_moves, &beta)
        store_stream(seeds, &stream)
        return 0

    def walk(self, block, tables, Py_ssize_t window, int64_t first, int64_t count):
        """Advance the window of ``block`` whose states these are by ``count`` partial sweeps.

        The outcome does not depend on how a run is cut into calls.
        """
        cdef uint32_t[:, ::1] seeds = block.streams[window]
        expect(seeds.shape[0] == 4 and seeds.shape[1] == LANES, "random streams")
        cdef Walk walk
        cdef Known known
        self.point_at_tables(&walk, tables, window)
        self.point_at_known(&walk, &known, tables.jumps, window)
        self.point_at_block(&walk, block, window)
        self.point_at_parts(&walk, block)
        self.point_at_notes(&walk, block)

        cdef Model* model = &self.model
        cdef Stream stream = load_stream(&seeds[0, 0])
        cdef Variable variable = variable_of_lanes(&walk)
        cdef vint second, n_moves, cost
        cdef const int32_t* plan
        cdef int64_t index, n_plans = self.plans.shape[0]
        with nogil:
            second, cost = model_second(model), model_cost(model, &variable.guide)
            v_store(walk.cell, cell_of(&variable, cost, second, walk.n_values))
            for index in range(first, first + count):
                plan = self.plan(index)
                if known.count and index % (<int>SWEEPS_PER_JUMP * n_plans) == 0:
                    if jump(model, &walk, &known, &stream):
                        second = model_second(model)
                if self.pair_moves and index // n_plans % 2:
                    pair_sweep(model, &walk, &stream, plan, &n_moves)
                else:
                    self.sweep(&walk, &stream, plan, &second, &n_moves, NULL)
                observe(model, &walk, &stream, second, n_moves, plan[1])
                if self.interval:
                    self.take_frame(index + 1)
        store_stream(&seeds[0, 0], &stream)

    cdef int sweep(
        self, const Walk* walk, Stream* stream, const int32_t* plan, vint* second, vint* n_moves,
        const float* beta,
    ) except -1 nogil:
        """Make a partial sweep. A kernel may override this with a faster one."""
        if beta == NULL:  # the compiler makes a loop for each case
            return partial_sweep(&self.model, walk, stream, plan, second, n_moves, NULL, False)
        return partial_sweep(&self.model, walk, stream, plan, second, n_moves, beta, False)

    cdef const int32_t* plan(self, int64_t index) noexcept nogil:
        return &self.plans[index % self.plans.shape[0], 0]

    cdef Py_ssize_t n_cells(self) noexcept:
        cdef const int32_t* last = &self.variables[self.variables.shape[0] - 1, 0]
        return last[<int>START] + (last[<int>LAST] + 1) * self.n_values

    cdef int point_at_tables(self, Walk* walk, tables, Py_ssize_t window) except -1:
        cdef const float[:, ::1] bias = tables.bias
        cdef const float[::1] keep_weights = tables.keep_weights
        cdef const int32_t[::1] landmarks = tables.landmarks, ranks = tables.ranks
        walk.variables, walk.n_variables = &self.variables[0, 0], self.variables.shape[0]
        walk.states, walk.n_sites = &self.states[0, 0], self.states.shape[0]
        walk.n_values, walk.by_level = self.n_values, False
        walk.n_energy_cells = (self.variables[0, <int>LAST] + 1) * self.n_values
        expect(0 <= window < bias.shape[0] and bias.shape[1] == self.n_cells(), "a bias")
        expect(len(keep_weights) == len(landmarks) == len(ranks) == walk.n_energy_cells, "tables")
        walk.bias, walk.keep_weights = &bias[window, 0], &keep_weights[0]
        walk.landmarks, walk.ranks = &landmarks[0], &ranks[0]
        return 0

    cdef int point_at_known(self, Walk* walk, Known* known, jumps, Py_ssize_t window) except -1:
        known.count, walk.listed = 0, NULL
        if jumps is None:
            return 0
        cdef const uint64_t[::1] keys = jumps.keys, hashes = jumps.hashes
        cdef const state_t[:, ::1] states = jumps.states
        cdef const int32_t[::1] cells = jumps.cells, listed = jumps.listed
        cdef const double[::1] cumulative = jumps.cumulative[window]
        expect(len(hashes) == len(states) == len(cells) == len(cumulative), "known states")
        expect(states.shape[1] == len(keys) == len(self.states), "known states")
        expect(len(listed) == walk.n_energy_cells, "known states")
        known.count, known.keys, known.hashes = len(hashes), &keys[0], &hashes[0]
        known.states, known.cells, walk.listed = &states[0, 0], &cells[0], &listed[0]
        known.cumulative = &cumulative[0]
        return 0

    cdef int point_at_block(self, Walk* walk, block, Py_ssize_t window) except -1:
        cdef float[::1] visit_weight = block.visit_weight[window]
        cdef state_t[:, :, ::1] kept = block.kept[window]
        cdef double[::1] kept_mass = block.kept_mass[window], moves = block.moves
        cdef double[:, ::1] visits = block.visits[window]
        cdef int32_t[:, :, ::1] stamps = block.stamps
        cdef int64_t[::1] trips = block.trips, miscounted = block.miscounted
        cdef int lane
        expect(len(visit_weight) == len(kept) == len(kept_mass) == LANES, "the walkers")
        expect(kept.shape[1] == N_KEPT and kept.shape[2] == walk.n_sites, "kept states")
        expect(len(visits) == len(moves) == self.n_cells() and len(miscounted) == 1, "tallies")
        expect(stamps.shape[1] == len(trips) == walk.n_energy_cells, "round trips")
        expect(visits.shape[1] == stamps.shape[2] == LANES, "tallies")
        walk.kept, walk.kept_mass = &kept[0, 0, 0], &kept_mass[0]
        walk.visit_weight = &visit_weight[0]
        walk.visits, walk.moves, walk.miscounted = &visits[0, 0], &moves[0], &miscounted[0]
        walk.stamps, walk.trips = &stamps[0, 0, 0], &trips[0]
        walk.variable, walk.cell = per_lane(block.variable, window), per_lane(block.cell, window)
        walk.energy_cell = per_lane(block.energy_cell, window)
        walk.passed = per_lane(block.passed, window)
        walk.excursion = per_lane(block.excursion, window)
        walk.replica = per_lane(block.replica, window)
        walk.kept_rank = per_lane(block.kept_rank, window)
        for lane in range(LANES):
            expect(0 <= walk.replica[lane] < stamps.shape[0], "replicas")
        return 0

    cdef int point_at_notes(self, Walk* walk, block) except -1:
        walk.n_notes = 0
        if block.notes is None:
            return 0
        cdef state_t[:, ::1] noted = block.notes.states
        cdef int32_t[:, ::1] notes = block.notes.places
        cdef Py_ssize_t slot
        expect(len(noted) == len(notes) and noted.shape[1] == walk.n_sites, "notes")
        for slot in range(len(notes)):
            expect(notes.shape[1] == 4 and notes[slot, 0] < walk.n_energy_cells, "notes")
        walk.n_notes, walk.noted, walk.notes = len(notes), &noted[0, 0], &notes[0, 0]
        return 0

    cdef int point_at_parts(self, Walk* walk, block) except -1:
        walk.part_visits = NULL
        if block.parts is None:
            return 0
        cdef double[:, :, ::1] visits = block.parts.visits, moments = block.parts.moments
        cdef state_t[:, ::1] extremes = block.parts.extremes
        cdef int32_t[::1] costs = block.parts.extreme_costs
        cdef Py_ssize_t n_parts = visits.shape[1]
        expect(count_bits(n_parts) == 1 and moments.shape[1] == n_parts, "parts")
        walk.part_shift = self.variables[0, <int>SHIFT] - lowest_bit(n_parts)
        expect(len(visits) == len(moments) == self.variables[0, <int>LAST] + 1, "parts")
        expect(visits.shape[2] == LANES and moments.shape[2] == 2 and walk.part_shift >= 0, "parts")
        expect(len(extremes) == len(costs) == 2 and extremes.shape[1] == walk.n_sites, "extremes")
        walk.part_visits, walk.part_moments = &visits[0, 0, 0], &moments[0, 0, 0]
        walk.extremes, walk.extreme_costs = &extremes[0, 0], &costs[0]
        return 0
