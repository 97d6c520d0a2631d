/* The innermost loops of a perceptron: move each row's margin, clip it, and add up.
 * They go through the rows once per hardware register, because sixteen lanes at once would need
 * more registers than AVX2 has. _perceptron.pxi documents the arguments. */
#include "vector.h"

#define ROWS_PER_GROUP 8
/* A slab of groups stays in the first-level cache until all registers have had their turn. */
#define SLAB 16
#define BOTH_HALVES(a) ((ni)(((nu)(a) << 16) | ((nu)(a) & 0xffff)))

typedef struct {
    int32_t *margins;
    const int32_t *applied_column, *tried_column;
    vint applied, tried;
    Py_ssize_t n_groups;
    int moving;
} Pass;

INLINE vint clipped_sum16(Pass pass, vint lows, vint highs) {
    vint out;
    FOR_PARTS {
        ni applied = BOTH_HALVES(pass.applied.part[k]), tried = BOTH_HALVES(pass.tried.part[k]);
        ni low = BOTH_HALVES(lows.part[k]), high = BOTH_HALVES(highs.part[k]), total = {0};
        loose_ni *margins = (loose_ni *)pass.margins + k;
        for (Py_ssize_t row = 0; row < pass.n_groups * (ROWS_PER_GROUP / 2);) {
            nus group = {0};
            _Pragma("GCC unroll 4") for (int j = 0; j < ROWS_PER_GROUP / 2; j++, row++) {
                ni margin = margins[row * PARTS];
                if (pass.moving) {
                    margin = n_add_signed16(margin, (ni){0} + pass.applied_column[row], applied);
                    margins[row * PARTS] = margin;
                    margin = n_add_signed16(margin, (ni){0} + pass.tried_column[row], tried);
                }
                group += (nus)n_min16(n_max16(margin, low), high);
            }
            total += n_pair_sum((ni)group);
        }
        out.part[k] = total;
    }
    return out;
}

/* Each group is mirrored and scaled down by itself, so that the total cannot overflow. */
INLINE vint clipped_sum32(Pass pass, vint lows, vint highs, vint mirrors, vint shifts) {
    vint out = v_set(0);
    for (Py_ssize_t first = 0; first < pass.n_groups; first += SLAB) FOR_PARTS {
        Py_ssize_t stop = first + SLAB < pass.n_groups ? first + SLAB : pass.n_groups;
        nsign applied = n_sign(pass.applied.part[k]), tried = n_sign(pass.tried.part[k]);
        ni low = lows.part[k], high = highs.part[k], mirror = mirrors.part[k], total = {0};
        ni shift = shifts.part[k], start = mirror & (ROWS_PER_GROUP - 1);
        loose_ni *margins = (loose_ni *)pass.margins + k;
        for (Py_ssize_t row = first * ROWS_PER_GROUP; row < stop * ROWS_PER_GROUP;) {
            ni group = start;
            _Pragma("GCC unroll 8") for (int j = 0; j < ROWS_PER_GROUP; j++, row++) {
                ni margin = margins[row * PARTS];
                if (pass.moving) {
                    margin = n_add_signed(margin, (ni){0} + pass.applied_column[row], applied);
                    margins[row * PARTS] = margin;
                    margin = n_add_signed(margin, (ni){0} + pass.tried_column[row], tried);
                }
                group += n_min(n_max(margin, low), high);
            }
            total += (group ^ mirror) >> shift;
        }
        out.part[k] += total;
    }
    return out;
}
