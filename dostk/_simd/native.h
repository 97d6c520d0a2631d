/* One hardware register of each instruction set, and the few operations that the compiler's
 * generic vector arithmetic does not express well. vector.h builds 16-lane vectors on these. */
#ifndef DOSTK_NATIVE_H
#define DOSTK_NATIVE_H

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

#if defined(DOSTK_AVX512)
#define WIDTH 16
#elif defined(DOSTK_AVX2)
#define WIDTH 8
#else
#define WIDTH 4
#endif

typedef int32_t ni __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t nu __attribute__((vector_size(4 * WIDTH)));
typedef int16_t ns __attribute__((vector_size(4 * WIDTH)));
typedef uint16_t nus __attribute__((vector_size(4 * WIDTH)));
typedef uint64_t nl __attribute__((vector_size(4 * WIDTH)));
typedef float nf __attribute__((vector_size(4 * WIDTH)));

#if defined(DOSTK_AVX512) || defined(DOSTK_AVX2)
#include <immintrin.h>
#if defined(DOSTK_AVX512)
#define X86(name) _mm512_##name
#define RAW __m512i
#else
#define X86(name) _mm256_##name
#define RAW __m256i
#endif
INLINE ni n_min(ni a, ni b) { return (ni)X86(min_epi32)((RAW)a, (RAW)b); }
INLINE ni n_max(ni a, ni b) { return (ni)X86(max_epi32)((RAW)a, (RAW)b); }
INLINE ni n_min16(ni a, ni b) { return (ni)X86(min_epi16)((RAW)a, (RAW)b); }
INLINE ni n_max16(ni a, ni b) { return (ni)X86(max_epi16)((RAW)a, (RAW)b); }
INLINE ni n_adds16(ni a, ni b) { return (ni)X86(adds_epi16)((RAW)a, (RAW)b); }
INLINE nf n_fmin(nf a, nf b) { return X86(min_ps)(a, b); }
INLINE nf n_fmax(nf a, nf b) { return X86(max_ps)(a, b); }
INLINE ni n_pair_sum(ni a) { return (ni)X86(madd_epi16)((RAW)a, X86(set1_epi16)(1)); }
INLINE nf n_add_exact_product(nf a, nf b, nf c) { return X86(fmadd_ps)(b, c, a); }
#endif

/* Interleave the low or the high halves of two registers. */
#define PAIR(k) k, k + WIDTH
#if WIDTH == 4
#define ZIP(k) PAIR(k), PAIR(k + 1)
#elif WIDTH == 8
#define ZIP(k) PAIR(k), PAIR(k + 1), PAIR(k + 2), PAIR(k + 3)
#else
#define ZIP(k) PAIR(k), PAIR(k + 1), PAIR(k + 2), PAIR(k + 3), \
               PAIR(k + 4), PAIR(k + 5), PAIR(k + 6), PAIR(k + 7)
#endif
#if defined(__clang__)
#define n_zip(a, b, k) __builtin_shufflevector(a, b, ZIP(k))
#else
#define n_zip(a, b, k) __builtin_shuffle(a, b, (ni){ZIP(k)})
#endif

#if defined(DOSTK_AVX512)

typedef __mmask16 nm;
typedef struct { nm plus, minus; } nsign;

INLINE nm n_less(ni a, ni b) { return _mm512_cmplt_epi32_mask((RAW)a, (RAW)b); }
INLINE nm n_fless(nf a, nf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE ni n_select(nm m, ni a, ni b) { return (ni)_mm512_mask_blend_epi32(m, (RAW)b, (RAW)a); }
INLINE unsigned n_bits(nm m) { return m; }
INLINE nf n_gather(const float *table, ni at) { return _mm512_i32gather_ps((RAW)at, table, 4); }
INLINE ni n_load8(const int8_t *p) {
    return (ni)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));
}
INLINE void n_store8(int8_t *p, ni a) {
    _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((RAW)a));
}
INLINE nsign n_sign(ni s) { return (nsign){n_less((ni){0}, s), n_less(s, (ni){0})}; }
INLINE ni n_add_signed(ni a, ni x, nsign s) {
    RAW sum = _mm512_mask_add_epi32((RAW)a, s.plus, (RAW)a, (RAW)x);
    return (ni)_mm512_mask_sub_epi32(sum, s.minus, sum, (RAW)x);
}
INLINE ni n_add_signed16(ni a, ni x, ni s) { return (ni)((nus)a + (nus)x * (nus)s); }

#else

typedef ni nm;
typedef ni nsign;

INLINE nm n_less(ni a, ni b) { return a < b; }
INLINE nm n_fless(nf a, nf b) { return a < b; }
INLINE ni n_select(nm m, ni a, ni b) { return (m & a) | (~m & b); }
INLINE nsign n_sign(ni s) { return s; }

#define EACH(type, count, value) \
    type out; for (int k = 0; k < count; k++) out[k] = value; return

#if defined(DOSTK_AVX2)
INLINE unsigned n_bits(nm m) { return _mm256_movemask_ps((__m256)m); }
INLINE nf n_gather(const float *table, ni at) { return _mm256_i32gather_ps(table, (RAW)at, 4); }
INLINE ni n_load8(const int8_t *p) {
    return (ni)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p));
}
INLINE void n_store8(int8_t *p, ni a) {
    __m128i half = _mm_packs_epi32(_mm256_castsi256_si128((RAW)a),
                                   _mm256_extracti128_si256((RAW)a, 1));
    _mm_storel_epi64((__m128i *)p, _mm_packs_epi16(half, half));
}
INLINE ni n_add_signed(ni a, ni x, nsign s) { return a + (ni)_mm256_sign_epi32((RAW)x, (RAW)s); }
INLINE ni n_add_signed16(ni a, ni x, ni s) {
    return (ni)((nus)a + (nus)_mm256_sign_epi16((RAW)x, (RAW)s));
}
#else
INLINE ni n_min(ni a, ni b) { EACH(ni, WIDTH, a[k] < b[k] ? a[k] : b[k]) out; }
INLINE ni n_max(ni a, ni b) { EACH(ni, WIDTH, a[k] > b[k] ? a[k] : b[k]) out; }
INLINE ni n_min16(ni p, ni q) {
    ns a = (ns)p, b = (ns)q;
    EACH(ns, 2 * WIDTH, a[k] < b[k] ? a[k] : b[k]) (ni)out;
}
INLINE ni n_max16(ni p, ni q) {
    ns a = (ns)p, b = (ns)q;
    EACH(ns, 2 * WIDTH, a[k] > b[k] ? a[k] : b[k]) (ni)out;
}
INLINE ni n_adds16(ni p, ni q) {
    ns a = (ns)p, b = (ns)q, sum = (ns)((nus)a + (nus)b), over = ((a ^ sum) & (b ^ sum)) >> 15;
    return (ni)((over & ((a >> 15) ^ 0x7fff)) | (~over & sum));
}
INLINE nf n_fmin(nf a, nf b) { return (nf)n_select(a < b, (ni)a, (ni)b); }
INLINE nf n_fmax(nf a, nf b) { return (nf)n_select(a > b, (ni)a, (ni)b); }
INLINE nf n_add_exact_product(nf a, nf b, nf c) { return a + b * c; }
INLINE ni n_pair_sum(ni a) { return (a >> 16) + ((ni)((nu)a << 16) >> 16); }
INLINE unsigned n_bits(nm m) { return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8); }
INLINE nf n_gather(const float *table, ni at) { EACH(nf, WIDTH, table[at[k]]) out; }
INLINE ni n_load8(const int8_t *p) { EACH(ni, WIDTH, p[k]) out; }
INLINE void n_store8(int8_t *p, ni a) { for (int k = 0; k < WIDTH; k++) p[k] = (int8_t)a[k]; }
INLINE ni n_add_signed(ni a, ni x, nsign s) { return a + (x & (s > 0)) - (x & (s < 0)); }
INLINE ni n_add_signed16(ni a, ni x, ni s) { return (ni)((nus)a + (nus)x * (nus)s); }
#endif

#endif
#endif
