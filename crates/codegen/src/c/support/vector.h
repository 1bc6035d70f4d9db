/* Vectors, and the ops from which all others can be made. A mask is a vector of integers that are 0 or -1. */

#define TS_EACH_LANE for (unsigned i = 0; i < TS_LANES; i++)

#ifdef TS_VECTORS

#define TS_VECTOR(Lane) Lane __attribute__((vector_size(4 * TS_LANES)))
typedef TS_VECTOR(ts_i32) ts_vi;
typedef TS_VECTOR(ts_f32) ts_vf;
typedef TS_VECTOR(int32_t) ts_signed_lanes;
typedef TS_VECTOR(uint16_t) ts_halves;
typedef TS_VECTOR(int16_t) ts_signed_halves;
#define ts_lane(vector, i) (vector)[i]

#define TS_ARITHMETIC(name, T, operator) TS_PAIR(ts_##T, name, T, a operator b)
/* With clang on POWER, what a comparison of vectors gives depends on an option. */
#if !defined __clang__ || !defined __ALTIVEC__
#define TS_COMPARISON(name, T, Lanes, Lane, operator) TS_PAIR(ts_vi, name, T, (Lanes)a operator (Lanes)b)
#endif
#define TS_SHIFT(name, Lanes, Lane, operator) \
  TS_INLINE ts_vi ts_##name##_vi(ts_vi a, ts_i32 count) { return (ts_vi)((Lanes)a operator (Lane)count); }
#define ts_bitcast_vi(a) ((ts_vf)(a))
#define ts_bitcast_vf(a) ((ts_vi)(a))
#define ts_convert_vi(a) __builtin_convertvector((ts_signed_lanes)(a), ts_vf)
#define ts_truncate_vf(a) ((ts_vi)__builtin_convertvector(a, ts_signed_lanes))

#else

typedef struct { ts_i32 lanes[TS_LANES]; } ts_vi;
typedef struct { ts_f32 lanes[TS_LANES]; } ts_vf;
#define ts_lane(vector, i) (vector).lanes[i]

#define TS_ARITHMETIC(name, T, operator) \
  TS_LANEWISE(T, name##_##T, (ts_##T a, ts_##T b), a.lanes[i] operator b.lanes[i])
#define TS_SHIFT(name, Lanes, Lane, operator) \
  TS_LANEWISE(vi, name##_vi, (ts_vi a, ts_i32 count), (ts_i32)((Lane)a.lanes[i] operator count))

#endif

/* Defines a function that gives each lane `i` a value. */
#define TS_LANEWISE(T, name, parameters, value) \
  TS_INLINE ts_##T ts_##name parameters {       \
    ts_##T result = {0};                        \
    TS_EACH_LANE ts_lane(result, i) = value;    \
    return result;                              \
  }

#ifndef TS_COMPARISON
#define TS_COMPARISON(name, T, Lanes, Lane, operator) \
  TS_LANEWISE(vi, name##_##T, (ts_##T a, ts_##T b), (Lane)ts_lane(a, i) operator (Lane)ts_lane(b, i) ? ~0u : 0)
#endif

#ifndef TS_VECTORS
TS_BITCAST(vf, vi)
TS_BITCAST(vi, vf)
TS_LANEWISE(vf, convert_vi, (ts_vi a), (ts_f32)(int32_t)a.lanes[i])
TS_LANEWISE(vi, truncate_vf, (ts_vf a), (ts_i32)(int32_t)a.lanes[i])
TS_LANEWISE(vi, splat_vi, (ts_i32 a), a)
TS_LANEWISE(vf, splat_vf, (ts_f32 a), a)
#else
#if TS_LANES == 4
#define TS_REPEAT(a) a, a, a, a
#elif TS_LANES == 8
#define TS_REPEAT(a) a, a, a, a, a, a, a, a
#else
#define TS_REPEAT(a) a, a, a, a, a, a, a, a, a, a, a, a, a, a, a, a
#endif
TS_INLINE ts_vi ts_splat_vi(ts_i32 a) { return (ts_vi){TS_REPEAT(a)}; }
TS_INLINE ts_vf ts_splat_vf(ts_f32 a) { return (ts_vf){TS_REPEAT(a)}; }
#endif

TS_ARITHMETIC(add, vf, +)
TS_ARITHMETIC(sub, vf, -)
TS_ARITHMETIC(mul, vf, *)
TS_ARITHMETIC(div, vf, /)
TS_ARITHMETIC(add, vi, +)
TS_ARITHMETIC(sub, vi, -)
TS_ARITHMETIC(mul, vi, *)
TS_ARITHMETIC(and, vi, &)
TS_ARITHMETIC(or, vi, |)
TS_ARITHMETIC(xor, vi, ^)
TS_SHIFT(shift_left, ts_vi, ts_i32, <<)
TS_SHIFT(shift_right, ts_signed_lanes, int32_t, >>)
TS_SHIFT(shift_right_unsigned, ts_vi, ts_i32, >>)
TS_COMPARISON(equal, vf, ts_vf, ts_f32, ==)
TS_COMPARISON(unequal, vf, ts_vf, ts_f32, !=)
TS_COMPARISON(less, vf, ts_vf, ts_f32, <)
TS_COMPARISON(at_most, vf, ts_vf, ts_f32, <=)
TS_COMPARISON(equal, vi, ts_vi, ts_i32, ==)
TS_COMPARISON(unequal, vi, ts_vi, ts_i32, !=)
TS_COMPARISON(below, vi, ts_vi, ts_i32, <)
TS_COMPARISON(less, vi, ts_signed_lanes, int32_t, <)
TS_COMPARISON(at_most, vi, ts_signed_lanes, int32_t, <=)

/* `count` lanes from `first` on are one run of memory. */
#define TS_ACCESS(T, Lane)                                                                             \
  TS_INLINE ts_##T ts_load_##T(uintptr_t address) {                                                    \
    ts_##T value;                                                                                      \
    TS_LIBC(memcpy)(&value, ts_pointer(address), sizeof value);                                        \
    return value;                                                                                      \
  }                                                                                                    \
  TS_INLINE void ts_store_##T(uintptr_t address, ts_##T value) {                                       \
    TS_LIBC(memcpy)(ts_pointer(address), &value, sizeof value);                                        \
  }                                                                                                    \
  TS_INLINE ts_##T ts_load_splat_##T(uintptr_t address) { return ts_splat_##T(ts_load_##Lane(address)); } \
  TS_INLINE ts_##Lane ts_extract_##T(ts_##T a, unsigned i) { return ts_lane(a, i); }                   \
  TS_INLINE ts_##T ts_insert_##T(ts_##T a, ts_##Lane value, unsigned i) {                              \
    ts_lane(a, i) = value;                                                                             \
    return a;                                                                                          \
  }                                                                                                    \
  TS_INLINE ts_##T ts_load_lanes_##T(uintptr_t address, ts_##T a, unsigned first, unsigned count) {    \
    ts_lane(a, first) = ts_load_##Lane(address);                                                       \
    if (count == 2) ts_lane(a, first | 1) = ts_load_##Lane(address + 4);                               \
    return a;                                                                                          \
  }                                                                                                    \
  TS_INLINE void ts_store_lanes_##T(uintptr_t address, ts_##T a, unsigned first, unsigned count) {     \
    ts_store_##Lane(address, ts_lane(a, first));                                                       \
    if (count == 2) ts_store_##Lane(address + 4, ts_lane(a, first | 1));                               \
  }
TS_ACCESS(vi, i32)
TS_ACCESS(vf, f32)
