/* Vectors of 8 doubles: half of the lanes, in as many registers as a vint. doubles.pxd documents
 * them. */
#ifndef DOSTK_DOUBLES_H
#define DOSTK_DOUBLES_H

#include "vector.h"

#define HALF (LANES / 2)

typedef double nd __attribute__((vector_size(4 * WIDTH)));
typedef int64_t nd_mask __attribute__((vector_size(4 * WIDTH)));
typedef int32_t half_ni __attribute__((vector_size(2 * WIDTH), aligned(1), may_alias));
typedef float half_nf __attribute__((vector_size(2 * WIDTH), aligned(1), may_alias));
typedef nd loose_nd __attribute__((aligned(1), may_alias));
typedef struct { nd part[PARTS]; } vdouble;

#if defined(DOSTK_AVX512) || defined(DOSTK_AVX2)
INLINE nd n_dmin(nd a, nd b) { return X86(min_pd)(a, b); }
INLINE nd n_dmax(nd a, nd b) { return X86(max_pd)(a, b); }
INLINE nd n_dfma(nd a, nd b, nd c) { return X86(fmadd_pd)(a, b, c); }
#else
INLINE nd n_dmin(nd a, nd b) { EACH(nd, WIDTH / 2, a[k] < b[k] ? a[k] : b[k]) out; }
INLINE nd n_dmax(nd a, nd b) { EACH(nd, WIDTH / 2, a[k] > b[k] ? a[k] : b[k]) out; }
INLINE nd n_dfma(nd a, nd b, nd c) { return a * b + c; }
#endif

#if defined(DOSTK_AVX512)
INLINE nd n_dload_int(const half_ni *p) { return _mm512_cvtepi32_pd((__m256i)*p); }
#elif defined(DOSTK_AVX2)
INLINE nd n_dload_int(const half_ni *p) { return _mm256_cvtepi32_pd((__m128i)*p); }
#else
INLINE nd n_dload_int(const half_ni *p) { return __builtin_convertvector(*p, nd); }
#endif

#define A a.part[k]
#define B b.part[k]

LIFT(vdouble, d_set, (double x), x - (nd){0})
LIFT(vdouble, d_load, (const double *p), ((const loose_nd *)p)[k])
LIFT(vdouble, d_load_int, (const int32_t *p), n_dload_int((const half_ni *)p + k))
INLINE void d_store(double *p, vdouble a) { FOR_PARTS ((loose_nd *)p)[k] = A; }
INLINE void d_store_int(int32_t *p, vdouble a) {
    FOR_PARTS ((half_ni *)p)[k] = __builtin_convertvector(A, half_ni);
}
LIFT(vdouble, d_add, (vdouble a, vdouble b), A + B)
LIFT(vdouble, d_sub, (vdouble a, vdouble b), A - B)
LIFT(vdouble, d_mul, (vdouble a, vdouble b), A * B)
LIFT(vdouble, d_div, (vdouble a, vdouble b), A / B)
LIFT(vdouble, d_min, (vdouble a, vdouble b), n_dmin(A, B))
LIFT(vdouble, d_max, (vdouble a, vdouble b), n_dmax(A, B))
LIFT(vdouble, d_fma, (vdouble a, vdouble b, vdouble c), n_dfma(A, B, c.part[k]))
LIFT(vdouble, d_rint, (vdouble a), (A + 0x1.8p52) - 0x1.8p52)

/* In single precision, which has exp and log. The upper lanes repeat the lower, and cost nothing
 * where they are registers of their own. */
INLINE vfloat d_to_floats(vdouble a) {
    float lanes[LANES];
    FOR_PARTS {
        ((half_nf *)lanes)[k] = __builtin_convertvector(A, half_nf);
        ((half_nf *)lanes)[PARTS + k] = __builtin_convertvector(A, half_nf);
    }
    return f_load(lanes);
}
INLINE vdouble d_from_floats(vfloat a) {
    float lanes[LANES];
    vdouble out;
    f_store(lanes, a);
    FOR_PARTS out.part[k] = __builtin_convertvector(((half_nf *)lanes)[k], nd);
    return out;
}

#undef A
#undef B
#endif
