/* Vectors of 16 lanes, made of one, two or four hardware registers. Every operation gives the
 * same bits on every instruction set. vector.pxd documents them. */
#ifndef DOSTK_VECTOR_H
#define DOSTK_VECTOR_H

#include "native.h"

#define LANES 16
#define PARTS (LANES / WIDTH)
#define FOR_PARTS _Pragma("GCC unroll 4") for (int k = 0; k < PARTS; k++)

typedef struct { ni part[PARTS]; } vint;
typedef struct { nf part[PARTS]; } vfloat;
typedef struct { nm part[PARTS]; } vmask;
typedef struct { nsign part[PARTS]; } vsign;
typedef ni loose_ni __attribute__((aligned(1), may_alias));
typedef nf loose_nf __attribute__((aligned(1), may_alias));

#define LIFT(type, name, parameters, value) \
    INLINE type name parameters { type out; FOR_PARTS out.part[k] = value; return out; }
#define A a.part[k]
#define B b.part[k]

LIFT(vint, v_set, (int32_t x), (ni){0} + x)
LIFT(vint, v_set_pairs, (uint64_t x), (ni)((nl){0} + x))
LIFT(vint, v_load, (const int32_t *p), ((const loose_ni *)p)[k])
LIFT(vint, v_load8, (const int8_t *p), n_load8(p + k * WIDTH))
INLINE void v_store(int32_t *p, vint a) { FOR_PARTS ((loose_ni *)p)[k] = A; }
INLINE void v_store8(int8_t *p, vint a) { FOR_PARTS n_store8(p + k * WIDTH, A); }
LIFT(vint, v_add, (vint a, vint b), (ni)((nu)A + (nu)B))
LIFT(vint, v_sub, (vint a, vint b), (ni)((nu)A - (nu)B))
LIFT(vint, v_mul, (vint a, vint b), (ni)((nu)A * (nu)B))
LIFT(vint, v_and, (vint a, vint b), A & B)
LIFT(vint, v_or, (vint a, vint b), A | B)
LIFT(vint, v_xor, (vint a, vint b), A ^ B)
LIFT(vint, v_min, (vint a, vint b), n_min(A, B))
LIFT(vint, v_max, (vint a, vint b), n_max(A, B))
LIFT(vint, v_left, (vint a, int n), (ni)((nu)A << n))
LIFT(vint, v_right, (vint a, int n), A >> n)
LIFT(vint, v_right_unsigned, (vint a, int n), (ni)((nu)A >> n))
LIFT(vint, v_right_each, (vint a, vint b), A >> B)
LIFT(vsign, v_sign, (vint a), n_sign(A))
LIFT(vint, v_add_signed, (vint a, vint b, vsign s), n_add_signed(A, B, s.part[k]))

LIFT(vint, v_add16, (vint a, vint b), (ni)((nus)A + (nus)B))
LIFT(vint, v_adds16, (vint a, vint b), n_adds16(A, B))
LIFT(vint, v_min16, (vint a, vint b), n_min16(A, B))
LIFT(vint, v_max16, (vint a, vint b), n_max16(A, B))
LIFT(vint, v_pair_sum, (vint a), n_pair_sum(A))
LIFT(vint, v_mul16, (vint a, vint b), (ni)((nus)A * (nus)B))

LIFT(vmask, v_less, (vint a, vint b), n_less(A, B))
LIFT(vmask, f_less, (vfloat a, vfloat b), n_fless(A, B))
LIFT(vmask, m_and, (vmask a, vmask b), A & B)
LIFT(vmask, m_or, (vmask a, vmask b), A | B)
LIFT(vint, v_select, (vmask m, vint a, vint b), n_select(m.part[k], A, B))
LIFT(vfloat, f_select, (vmask m, vfloat a, vfloat b), (nf)n_select(m.part[k], (ni)A, (ni)B))
INLINE unsigned m_bits(vmask a) {
    unsigned bits = 0;
    FOR_PARTS bits |= n_bits(A) << (k * WIDTH);
    return bits;
}

LIFT(vfloat, f_set, (float x), x - (nf){0})
LIFT(vfloat, f_load, (const float *p), ((const loose_nf *)p)[k])
INLINE void f_store(float *p, vfloat a) { FOR_PARTS ((loose_nf *)p)[k] = A; }
LIFT(vfloat, f_gather, (const float *table, vint a), n_gather(table, A))
LIFT(vint, v_gather, (const int32_t *table, vint a), (ni)n_gather((const float *)table, A))
LIFT(vfloat, f_add, (vfloat a, vfloat b), A + B)
LIFT(vfloat, f_sub, (vfloat a, vfloat b), A - B)
LIFT(vfloat, f_mul, (vfloat a, vfloat b), A * B)
LIFT(vfloat, f_add_exact_product, (vfloat a, vfloat b, vfloat c),
     n_add_exact_product(A, B, c.part[k]))
LIFT(vfloat, f_div, (vfloat a, vfloat b), A / B)
LIFT(vfloat, f_min, (vfloat a, vfloat b), n_fmin(A, B))
LIFT(vfloat, f_max, (vfloat a, vfloat b), n_fmax(A, B))
LIFT(vfloat, f_abs, (vfloat a), (nf)((ni)A & 0x7fffffff))
LIFT(vfloat, f_from_int, (vint a), __builtin_convertvector(A, nf))
LIFT(vint, v_from_float, (vfloat a), __builtin_convertvector(A, ni))
LIFT(vint, v_round16, (vfloat a), (ni)(A + 12582912.0f) & 0xffff)

/* Adds the lanes, modulo 2^32. */
INLINE int32_t v_sum(vint a) {
    nu total = (nu)a.part[0];
    for (int k = 1; k < PARTS; k++) total += (nu)A;
#if WIDTH == 16
    return _mm512_reduce_add_epi32((__m512i)total);
#else
    typedef uint32_t quarter __attribute__((vector_size(16)));
    quarter q = {total[0], total[1], total[2], total[3]};
#if WIDTH == 8
    q += (quarter){total[4], total[5], total[6], total[7]};
#endif
    q += (quarter){q[2], q[3], q[0], q[1]};
    return (int32_t)(q[0] + q[1]);
#endif
}

/* Adds the lanes in one fixed order, halves first. */
INLINE float f_sum(vfloat a) {
    typedef float quarter __attribute__((vector_size(16)));
    quarter q[4];
    memcpy(q, &a, sizeof q);
    quarter total = (q[0] + q[2]) + (q[1] + q[3]);
    return (total[0] + total[2]) + (total[1] + total[3]);
}

/* Transposes 16 x 16 floats. Each round of zips moves one bit from row to column number. */
INLINE void transpose_square(float *out, int out_stride, const float *in, int stride) {
    for (int i = 0; i < LANES; i += WIDTH)
        for (int j = 0; j < LANES; j += WIDTH) {
            nf rows[WIDTH], zipped[WIDTH];
            for (int k = 0; k < WIDTH; k++) rows[k] = *(const loose_nf *)(in + (i + k) * stride + j);
            _Pragma("GCC unroll 4") for (int round = 1; round < WIDTH; round *= 2) {
                for (int k = 0; k < WIDTH / 2; k++) {
                    zipped[2 * k] = n_zip(rows[k], rows[k + WIDTH / 2], 0);
                    zipped[2 * k + 1] = n_zip(rows[k], rows[k + WIDTH / 2], WIDTH / 2);
                }
                for (int k = 0; k < WIDTH; k++) rows[k] = zipped[k];
            }
            for (int k = 0; k < WIDTH; k++)
                *(loose_nf *)(out + (j + k) * out_stride + i) = rows[k];
        }
}

/* exp(x) = 2^n exp(r) with |r| <= ln(2)/2, and Taylor's series for exp(r). Adding 1.5 * 2^23
 * rounds to an integer and leaves it in the low bits. */
INLINE nf n_exp(nf x) {
    x = n_fmin(n_fmax(x, (nf){0} - 80.0f), (nf){0} + 80.0f);
    nf shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
    nf r = x - n * 0.693359375f + n * 2.12194440e-4f, r2 = r * r;
    nf series = (1.0f + r) + r2 * ((0.5f + r * (1.0f / 6))
                                   + r2 * ((1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720)));
    return (nf)((nu)series + ((nu)shifted << 23));
}

/* ln(x) = n ln(2) + 2 atanh(s), with x = 2^n m, m within sqrt(2) of 1 and s = (m - 1)/(m + 1). */
INLINE void split_log(vfloat *x_to_s, vfloat *whole) {
    FOR_PARTS {
        ni x = (ni)x_to_s->part[k], n = (x - 0x3f3504f3) >> 23;
        nf m = (nf)((nu)x - ((nu)n << 23));
        x_to_s->part[k] = (m - 1.0f) / (m + 1.0f);
        whole->part[k] = __builtin_convertvector(n, nf) * 0.693147181f;
    }
}
INLINE nf n_twice_atanh(nf s) {
    nf s2 = s * s;
    return s * (2.0f + s2 * (2.0f / 3 + s2 * (2.0f / 5 + s2 * (2.0f / 7))));
}
LIFT(vfloat, finish_log, (vfloat a, vfloat b), B + n_twice_atanh(A))
INLINE vfloat f_log(vfloat a) {
    vfloat whole;
    split_log(&a, &whole);
    return finish_log(a, whole);
}

LIFT(vfloat, f_exp, (vfloat a), n_exp(A))

#undef A
#undef B
#endif
