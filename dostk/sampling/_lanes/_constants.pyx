# The constants that Python and the kernels share. The walk's template includes this file.

cpdef enum:
    MOST_VARIABLES = 16
    LONGEST_PARTIAL_SWEEP = 128
    N_KEPT = 4  # states that each walker keeps from its best level
    SWEEPS_PER_JUMP = 4
    N_PLAIN_LANES = 2  # that never jump

# The columns of CollectiveVariables.table. The first N_PARAMETERS are the model's own.
cpdef enum:
    N_PARAMETERS = 4
    OFFSET = 4
    SHIFT, LAST, START, N_COLUMNS
