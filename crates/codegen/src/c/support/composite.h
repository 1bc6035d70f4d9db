/* The other ops of vectors, for any processor. */

#define ts_not_vi(a) ts_xor_vi(a, ts_splat_vi(~0u))
#define ts_neg_vf(a) ts_bitcast_vi(ts_xor_vi(ts_bitcast_vf(a), ts_splat_vi(0x80000000)))
#define ts_abs_vf(a) ts_bitcast_vi(ts_and_vi(ts_bitcast_vf(a), ts_splat_vi(0x7fffffff)))

TS_INLINE ts_vi ts_select_vi(ts_vi mask, ts_vi yes, ts_vi no) {
  return ts_or_vi(ts_and_vi(mask, yes), ts_and_vi(ts_not_vi(mask), no));
}
TS_INLINE ts_vf ts_select_vf(ts_vi mask, ts_vf yes, ts_vf no) {
  return ts_bitcast_vi(ts_select_vi(mask, ts_bitcast_vf(yes), ts_bitcast_vf(no)));
}

#define TS_EXTREMES(T)                                                                                 \
  TS_INLINE ts_##T ts_min_##T(ts_##T a, ts_##T b) { return ts_select_##T(ts_less_##T(b, a), b, a); }   \
  TS_INLINE ts_##T ts_max_##T(ts_##T a, ts_##T b) { return ts_select_##T(ts_less_##T(a, b), b, a); }
#ifndef ts_min_vf
TS_EXTREMES(vf)
#endif
#ifndef ts_min_vi
TS_EXTREMES(vi)
#endif

/* It is fused where that is fast. */
#ifndef ts_mul_add_vf
#if defined TS_VECTORS && defined __clang__
TS_INLINE ts_vf ts_mul_add_vf(ts_vf a, ts_vf b, ts_vf c) {
#pragma STDC FP_CONTRACT ON
  return a * b + c;
}
#elif defined __FP_FAST_FMAF
TS_LANEWISE(vf, mul_add_vf, (ts_vf a, ts_vf b, ts_vf c), __builtin_fmaf(ts_lane(a, i), ts_lane(b, i), ts_lane(c, i)))
#else
#define ts_mul_add_vf(a, b, c) ts_add_vf(ts_mul_vf(a, b), c)
#endif
#endif

#ifndef ts_sqrt_vf
TS_LANEWISE(vf, sqrt_vf, (ts_vf a), ts_sqrt_f32(ts_lane(a, i)))
#endif

#ifndef ts_round_vf
TS_INLINE ts_vf ts_round_vf(ts_vf a) {
  const ts_vf size = ts_abs_vf(a), whole = ts_splat_vf(0x1p23f);
  const ts_vi sign = ts_xor_vi(ts_bitcast_vf(a), ts_bitcast_vf(size));
  const ts_vi rounded = ts_bitcast_vf(ts_sub_vf(ts_add_vf(size, whole), whole));
  return ts_select_vf(ts_less_vf(size, whole), ts_bitcast_vi(ts_or_vi(rounded, sign)), a);
}
#endif

#ifndef ts_floor_vf
TS_INLINE ts_vf ts_floor_vf(ts_vf a) {
  const ts_vf nearest = ts_round_vf(a);
  return ts_select_vf(ts_less_vf(a, nearest), ts_sub_vf(nearest, ts_splat_vf(1)), nearest);
}
#endif
TS_INLINE ts_vf ts_ceil_vf(ts_vf a) { return ts_neg_vf(ts_floor_vf(ts_neg_vf(a))); }

/* Lanes that are too large or NaN are cleared before they are truncated. */
TS_INLINE ts_vi ts_convert_vf(ts_vf a) {
  const ts_vf limit = ts_splat_vf(0x1p31f);
  const ts_vi safe = ts_and_vi(ts_bitcast_vf(ts_max_vf(a, ts_splat_vf(-0x1p31f))), ts_less_vf(a, limit));
  return ts_or_vi(ts_truncate_vf(ts_bitcast_vi(safe)), ts_shift_right_unsigned_vi(ts_at_most_vf(limit, a), 1));
}

#ifndef ts_any_vi
TS_INLINE ts_bool ts_any_vi(ts_vi mask) {
  ts_i32 any = 0;
  TS_EACH_LANE any |= ts_lane(mask, i);
  return any != 0;
}
#endif

/* An exchange is of the lanes that lie `distance` apart, which is a power of two. */
#if defined TS_VECTORS && !defined __clang__
TS_INLINE ts_vi ts_lane_numbers(void) {
  static const ts_i32 numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  ts_vi lanes;
  __builtin_memcpy(&lanes, numbers, sizeof lanes);
  return lanes;
}
TS_INLINE ts_vf ts_exchange_vf(ts_vf a, ts_i32 distance) {
  return __builtin_shuffle(a, ts_lane_numbers() ^ distance);
}
TS_INLINE ts_vf ts_interleave_vf(ts_vf a, ts_vf b, ts_i32 upper) {
  const ts_vi lanes = ts_lane_numbers();
  return __builtin_shuffle(a, b, (lanes & 1) * TS_LANES + upper * (TS_LANES / 2) + (lanes >> 1));
}
#else
TS_LANEWISE(vf, interleave_vf, (ts_vf a, ts_vf b, ts_i32 upper),
            i & 1 ? ts_lane(b, upper * (TS_LANES / 2) + i / 2) : ts_lane(a, upper * (TS_LANES / 2) + i / 2))
TS_LANEWISE(vf, exchange_vf, (ts_vf a, ts_i32 distance), ts_lane(a, i ^ distance))
#endif

#define TS_ACROSS(name)                                              \
  TS_INLINE ts_f32 ts_across_##name##_vf(ts_vf a) {                  \
    if (TS_LANES > 8) a = ts_##name##_vf(a, ts_exchange_vf(a, 8 % TS_LANES)); \
    if (TS_LANES > 4) a = ts_##name##_vf(a, ts_exchange_vf(a, 4 % TS_LANES)); \
    a = ts_##name##_vf(a, ts_exchange_vf(a, 2));                     \
    a = ts_##name##_vf(a, ts_exchange_vf(a, 1));                     \
    return ts_lane(a, 0);                                            \
  }
TS_ACROSS(add)
TS_ACROSS(mul)
TS_ACROSS(min)
TS_ACROSS(max)

/* Lanes as two halves of 16 bits, or four bytes. */

#define ts_field_vi(a, first, bits) ts_shift_right_vi(ts_shift_left_vi(a, 32 - (first) - (bits)), 32 - (bits))

#ifndef ts_dot_halves_vi
TS_INLINE ts_vi ts_dot_halves_vi(ts_vi a, ts_vi b) {
  const ts_vi lower = ts_mul_vi(ts_field_vi(a, 0, 16), ts_field_vi(b, 0, 16));
  return ts_add_vi(lower, ts_mul_vi(ts_field_vi(a, 16, 16), ts_field_vi(b, 16, 16)));
}
#endif

#ifdef TS_VECTORS
#define ts_add_halves_vi(a, b) ((ts_vi)((ts_halves)(a) + (ts_halves)(b)))
#define ts_mul_halves_vi(a, b) ((ts_vi)((ts_halves)(a) * (ts_halves)(b)))
#define ts_lower_signed_bytes_vi(a) ((ts_vi)((ts_signed_halves)((ts_halves)(a) << 8) >> 8))
#else
#define TS_HALFWISE(name, operator)                           \
  TS_LANEWISE(vi, name##_halves_vi, (ts_vi a, ts_vi b),       \
              ((a.lanes[i] operator b.lanes[i]) & 0xffff) | ((a.lanes[i] >> 16) operator (b.lanes[i] >> 16)) << 16)
TS_HALFWISE(add, +)
TS_HALFWISE(mul, *)
TS_LANEWISE(vi, lower_signed_bytes_vi, (ts_vi a), (a.lanes[i] & 0x00ff00ff) | (a.lanes[i] & 0x00800080) * 0x1fe)
#endif
#define ts_lower_unsigned_bytes_vi(a) ts_and_vi(a, ts_splat_vi(0x00ff00ff))

#ifndef ts_dot_pairs_vi
TS_INLINE ts_vi ts_dot_lower_bytes_vi(ts_vi a, ts_vi b) {
  return ts_mul_halves_vi(ts_lower_unsigned_bytes_vi(a), ts_lower_signed_bytes_vi(b));
}
TS_INLINE ts_vi ts_dot_pairs_vi(ts_vi a, ts_vi b) {
  const ts_vi upper = ts_dot_lower_bytes_vi(ts_shift_right_unsigned_vi(a, 8), ts_shift_right_unsigned_vi(b, 8));
  return ts_add_halves_vi(ts_dot_lower_bytes_vi(a, b), upper);
}
#endif

/* Puts the two bytes from bit `first` on at the bottom of the two halves. */
TS_INLINE ts_vi ts_spread_vi(ts_vi a, ts_i32 first) {
  const ts_vi lower = ts_and_vi(ts_shift_right_unsigned_vi(a, first), ts_splat_vi(0xffff));
  return ts_or_vi(lower, ts_shift_left_vi(lower, 8));
}
#define ts_widen_signed_vi(a, first) ts_lower_signed_bytes_vi(ts_spread_vi(a, first))
#define ts_widen_unsigned_vi(a, first) ts_lower_unsigned_bytes_vi(ts_spread_vi(a, first))

/* Lanes that have fewer than four bytes in memory. */

#define TS_LOAD_NARROW(name, size) \
  TS_LANEWISE(vi, load_##name##_vi, (uintptr_t address), ts_load_##name##_i32(address + size * i))
#ifndef ts_load_u8_vi
TS_LOAD_NARROW(s8, 1)
TS_LOAD_NARROW(u8, 1)
TS_LOAD_NARROW(s16, 2)
TS_LOAD_NARROW(u16, 2)
#endif

#ifdef TS_VECTORS
typedef uint16_t ts_narrow_u16 __attribute__((vector_size(2 * TS_LANES)));
typedef uint8_t ts_narrow_u8 __attribute__((vector_size(TS_LANES)));
#define TS_STORE_NARROW(name, size)                                                                        \
  TS_INLINE void ts_store_##name##_vi(uintptr_t address, ts_vi a) {                                        \
    const ts_narrow_##name narrow = __builtin_convertvector(__builtin_convertvector(a, ts_narrow_u16), ts_narrow_##name); \
    __builtin_memcpy(ts_pointer(address), &narrow, sizeof narrow);                                         \
  }
#else
#define TS_STORE_NARROW(name, size)                                         \
  TS_INLINE void ts_store_##name##_vi(uintptr_t address, ts_vi a) {         \
    TS_EACH_LANE ts_store_##name##_i32(address + size * i, a.lanes[i]);     \
  }
#endif
TS_STORE_NARROW(u8, 1)
TS_STORE_NARROW(u16, 2)

/* The first lanes of a vector. Only variants for x86-64 have them. */

#define ts_load_partial_vi(address, count) ts_bitcast_vf(ts_load_partial_vf(address, count))
#define ts_store_partial_vi(address, a, count) ts_store_partial_vf(address, ts_bitcast_vi(a), count)

#ifndef ts_load_partial_u8_vi
#define TS_PARTIAL_NARROW(name, size)                                                        \
  TS_LANEWISE(vi, load_partial_##name##_vi, (uintptr_t address, uintptr_t count),            \
              i < count ? ts_load_##name##_i32(address + size * i) : 0)                      \
  TS_INLINE void ts_store_partial_##name##_vi(uintptr_t address, ts_vi a, uintptr_t count) { \
    TS_EACH_LANE if (i < count) ts_store_##name##_i32(address + size * i, ts_lane(a, i));    \
  }
TS_PARTIAL_NARROW(s8, 1)
TS_PARTIAL_NARROW(u8, 1)
TS_PARTIAL_NARROW(s16, 2)
TS_PARTIAL_NARROW(u16, 2)
#endif
