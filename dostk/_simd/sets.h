/* Whether this processor and its operating system can run an instruction set. */

#if defined(__x86_64__)
#define HAS(feature) __builtin_cpu_supports(feature)
#else
#define HAS(feature) 0
#endif
#define HAS_AVX2 (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("popcnt"))
#define HAS_AVX512 (HAS_AVX2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq"))
