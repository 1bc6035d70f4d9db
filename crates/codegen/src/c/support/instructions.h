/* Instructions that vector extensions cannot name. Each stands in for a general definition below. */

#if defined TS_VECTORS && defined __SSE2__

#if defined __AVX__
#include <immintrin.h>
#elif defined __SSE4_1__
#include <smmintrin.h>
#else
#include <emmintrin.h>
#endif

#if TS_LANES == 4
#define TS_MM(name) _mm_##name
typedef __m128i ts_mm;
#elif TS_LANES == 8
#define TS_MM(name) _mm256_##name
typedef __m256i ts_mm;
#else
#define TS_MM(name) _mm512_##name
typedef __m512i ts_mm;
#endif
#define TS_MM_PAIR(name, a, b) ((ts_vi)TS_MM(name)((ts_mm)(a), (ts_mm)(b)))

#define ts_min_vf(a, b) TS_MM(min_ps)(b, a)
#define ts_max_vf(a, b) TS_MM(max_ps)(b, a)
#define ts_sqrt_vf(a) TS_MM(sqrt_ps)(a)
#define ts_dot_halves_vi(a, b) TS_MM_PAIR(madd_epi16, a, b)
#ifdef __FMA__
#define ts_mul_add_vf(a, b, c) TS_MM(fmadd_ps)(a, b, c)
#endif
#ifdef __SSE4_1__
#define ts_min_vi(a, b) TS_MM_PAIR(min_epi32, a, b)
#define ts_max_vi(a, b) TS_MM_PAIR(max_epi32, a, b)
#define ts_dot_pairs_vi(a, b) TS_MM_PAIR(maddubs_epi16, a, b)
#define ts_floor_vf(a) TS_MM(floor_ps)(a)
#endif

#if TS_LANES > 4
/* The first bytes of a register, which may be half or a quarter of a vector. */
#define TS_PART(Part, name)                                         \
  TS_INLINE Part ts_load_##name(uintptr_t address, size_t bytes) {  \
    Part part = {0};                                                \
    __builtin_memcpy(&part, ts_pointer(address), bytes);            \
    return part;                                                    \
  }
#endif

#if TS_LANES == 8

TS_PART(__m128i, xmm)
#define ts_round_vf(a) _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define ts_any_vi(a) (_mm256_movemask_ps((ts_vf)(a)) != 0)
#define ts_load_s8_vi(address) ((ts_vi)_mm256_cvtepi8_epi32((__m128i){(long long)ts_load_i64(address), 0}))
#define ts_load_u8_vi(address) ((ts_vi)_mm256_cvtepu8_epi32((__m128i){(long long)ts_load_i64(address), 0}))
#define ts_load_s16_vi(address) ((ts_vi)_mm256_cvtepi16_epi32(ts_load_xmm(address, 16)))
#define ts_load_u16_vi(address) ((ts_vi)_mm256_cvtepu16_epi32(ts_load_xmm(address, 16)))

TS_INLINE __m256i ts_first_lanes(uintptr_t count) {
  return (__m256i)((ts_signed_lanes){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)(count < 8 ? count : 8));
}
#define ts_load_partial_vf(address, count) _mm256_maskload_ps(ts_pointer(address), ts_first_lanes(count))
#define ts_store_partial_vf(address, a, count) _mm256_maskstore_ps(ts_pointer(address), ts_first_lanes(count), a)

#elif TS_LANES == 16

TS_PART(__m128i, xmm)
TS_PART(__m256i, ymm)
#define ts_round_vf(a) _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define ts_any_vi(a) (_mm512_test_epi32_mask((ts_mm)(a), (ts_mm)(a)) != 0)
#define ts_load_s8_vi(address) ((ts_vi)_mm512_cvtepi8_epi32(ts_load_xmm(address, 16)))
#define ts_load_u8_vi(address) ((ts_vi)_mm512_cvtepu8_epi32(ts_load_xmm(address, 16)))
#define ts_load_s16_vi(address) ((ts_vi)_mm512_cvtepi16_epi32(ts_load_ymm(address, 32)))
#define ts_load_u16_vi(address) ((ts_vi)_mm512_cvtepu16_epi32(ts_load_ymm(address, 32)))

TS_INLINE __mmask16 ts_first_lanes(uintptr_t count) { return (__mmask16)((1u << (count < 16 ? count : 16)) - 1); }
#define TS_MASKED(load, address, count) load(ts_first_lanes(count), ts_pointer(address))
#define ts_load_partial_vf(address, count) TS_MASKED(_mm512_maskz_loadu_ps, address, count)
#define ts_load_partial_s8_vi(address, count) ((ts_vi)_mm512_cvtepi8_epi32(TS_MASKED(_mm_maskz_loadu_epi8, address, count)))
#define ts_load_partial_u8_vi(address, count) ((ts_vi)_mm512_cvtepu8_epi32(TS_MASKED(_mm_maskz_loadu_epi8, address, count)))
#define ts_load_partial_s16_vi(address, count) ((ts_vi)_mm512_cvtepi16_epi32(TS_MASKED(_mm256_maskz_loadu_epi16, address, count)))
#define ts_load_partial_u16_vi(address, count) ((ts_vi)_mm512_cvtepu16_epi32(TS_MASKED(_mm256_maskz_loadu_epi16, address, count)))
#define ts_store_partial_vf(address, a, count) _mm512_mask_storeu_ps(ts_pointer(address), ts_first_lanes(count), a)
#define ts_store_partial_u8_vi(address, a, count) _mm512_mask_cvtepi32_storeu_epi8(ts_pointer(address), ts_first_lanes(count), (ts_mm)(a))
#define ts_store_partial_u16_vi(address, a, count) _mm512_mask_cvtepi32_storeu_epi16(ts_pointer(address), ts_first_lanes(count), (ts_mm)(a))

#endif

#elif defined TS_VECTORS && defined __aarch64__ && defined __ARM_NEON

#include <arm_neon.h>
#define TS_NEON(name, a) ((ts_vf)name((float32x4_t)(a)))
#define ts_sqrt_vf(a) TS_NEON(vsqrtq_f32, a)
#define ts_round_vf(a) TS_NEON(vrndnq_f32, a)
#define ts_floor_vf(a) TS_NEON(vrndmq_f32, a)
#define ts_mul_add_vf(a, b, c) ((ts_vf)vfmaq_f32((float32x4_t)(c), (float32x4_t)(a), (float32x4_t)(b)))
#define ts_dot_halves_vi(a, b)                                                          \
  ((ts_vi)vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)(a)), vget_low_s16((int16x8_t)(b))), \
                     vmull_high_s16((int16x8_t)(a), (int16x8_t)(b))))

#elif defined TS_VECTORS && defined __VSX__

#define ts_sqrt_vf(a) __builtin_vsx_xvsqrtsp(a)
#define ts_floor_vf(a) __builtin_vsx_xvrspim(a)
#define ts_dot_halves_vi(a, b) \
  ((ts_vi)__builtin_altivec_vmsumshm((ts_signed_halves)(a), (ts_signed_halves)(b), (ts_signed_lanes){0}))
#ifndef __clang__
#define ts_mul_add_vf(a, b, c) __builtin_vsx_xvmaddsp(a, b, c)
#endif

#endif
