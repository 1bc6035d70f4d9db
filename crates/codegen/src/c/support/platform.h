/* What the code needs of the compiler and the processor, and which of its variants suits them. */

#include <float.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#if defined __BYTE_ORDER__ ? __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ : !defined _WIN32
#error "this model needs a little-endian processor, and a compiler that says so in __BYTE_ORDER__"
#endif
#if defined __FAST_MATH__ || defined __ASSOCIATIVE_MATH__ || __FINITE_MATH_ONLY__ + 0 || defined _M_FP_FAST
#error "this model needs IEEE 754 arithmetic: build it without -ffast-math, -Ofast and their parts"
#endif
#if !defined TS_FORCED_SSE2 && (FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2)
#error "this model needs float arithmetic that is rounded to float"
#endif
#if UINTPTR_MAX != SIZE_MAX || UINT_MAX != 0xffffffff || FLT_MANT_DIG != 24 || DBL_MANT_DIG != 53
#error "this model needs a size_t as wide as an address, a 32-bit int, and IEEE 754 floats and doubles"
#endif
_Static_assert((int32_t)0xfffffffeu >> 1 == -1, "this model needs integers in two's complement");

#if (defined __clang__ || __GNUC__ + 0 >= 9) && !defined TENSMITH_NO_VECTORS
#define TS_VECTORS
#endif

#if SIZE_MAX == 0xffffffff
#define TS_INDEX_BYTES 4
#else
#define TS_INDEX_BYTES 8
#endif

/* The 32-bit lanes of a vector, and the vectors that a tile may keep in registers. */
#if !defined TS_VECTORS || TS_INDEX_BYTES == 4
#define TS_LANES 4
#define TS_REGISTERS 16
#elif defined __AVX512BW__ && defined __AVX512VL__ && defined __FMA__
#define TS_LANES 16
#define TS_REGISTERS 32
#elif defined __AVX2__ && defined __FMA__
#define TS_LANES 8
#define TS_REGISTERS 16
#elif defined __ARM_NEON || defined __VSX__ || defined __loongarch_sx || (defined __riscv_v && defined __clang__)
#define TS_LANES 4
#define TS_REGISTERS 32
#else
#define TS_LANES 4
#define TS_REGISTERS 16
#endif

/* Kernels stay apart, so that each has all the registers. */
#if defined __GNUC__ || defined __clang__
#define TS_FUNCTION static __attribute__((noinline))
#ifdef __OPTIMIZE__
#define TS_INLINE static inline __attribute__((always_inline, unused))
#else
#define TS_INLINE static inline __attribute__((unused))
#endif
#define TS_LIBC(function) __builtin_##function
#define ts_prefetch(address) __builtin_prefetch(ts_pointer(address))
#else
#include <math.h>
#include <string.h>
#define TS_FUNCTION static
#define TS_INLINE static inline
#define TS_LIBC(function) function
#define ts_prefetch(address) (void)(address)
#endif

/* Addresses are integers until they are used. */
#define ts_pointer(address) ((void *)(uintptr_t)(address))

/* The types of callbacks. */
typedef void (*ts_task)(void *, size_t);
struct tensmith_host_call;
