/* Scalars. Integers are kept unsigned, so that they wrap. A type's name ends each function's. */

typedef _Bool ts_bool;
typedef uint32_t ts_i32;
typedef uint64_t ts_i64;
typedef float ts_f32;
typedef double ts_f64;

/* Memory of any type and alignment. */
#define TS_MEMORY(name, Value, Stored)                       \
  TS_INLINE Value ts_load_##name(uintptr_t address) {        \
    Stored value;                                            \
    TS_LIBC(memcpy)(&value, ts_pointer(address), sizeof value); \
    return (Value)value;                                     \
  }                                                          \
  TS_INLINE void ts_store_##name(uintptr_t address, Value value) { \
    Stored stored = (Stored)value;                           \
    TS_LIBC(memcpy)(ts_pointer(address), &stored, sizeof stored); \
  }
TS_MEMORY(i32, ts_i32, ts_i32)
TS_MEMORY(i64, ts_i64, ts_i64)
TS_MEMORY(f32, ts_f32, ts_f32)
TS_MEMORY(f64, ts_f64, ts_f64)
TS_MEMORY(s8_i32, ts_i32, int8_t)
TS_MEMORY(u8_i32, ts_i32, uint8_t)
TS_MEMORY(s16_i32, ts_i32, int16_t)
TS_MEMORY(u16_i32, ts_i32, uint16_t)
TS_MEMORY(word, uintptr_t, uintptr_t)

/* An empty range may have any address. */
TS_INLINE void ts_copy(uintptr_t to, uintptr_t from, size_t bytes) {
  if (bytes) TS_LIBC(memcpy)(ts_pointer(to), ts_pointer(from), bytes);
}
TS_INLINE void ts_fill(uintptr_t to, ts_i32 byte, size_t bytes) {
  if (bytes) TS_LIBC(memset)(ts_pointer(to), (uint8_t)byte, bytes);
}

#define TS_BITCAST(to, from)                             \
  TS_INLINE ts_##to ts_bitcast_##from(ts_##from value) { \
    union { ts_##from before; ts_##to after; } both;     \
    both.before = value;                                 \
    return both.after;                                   \
  }
TS_BITCAST(f32, i32)
TS_BITCAST(i32, f32)
TS_BITCAST(f64, i64)
TS_BITCAST(i64, f64)

#define TS_PAIR(Result, name, T, expression) \
  TS_INLINE Result ts_##name##_##T(ts_##T a, ts_##T b) { return (Result)(expression); }

#define TS_ORDER(T, Signed)                               \
  TS_PAIR(ts_bool, equal, T, a == b)                      \
  TS_PAIR(ts_bool, unequal, T, a != b)                    \
  TS_PAIR(ts_bool, less, T, (Signed)a < (Signed)b)        \
  TS_PAIR(ts_bool, at_most, T, (Signed)a <= (Signed)b)    \
  TS_PAIR(ts_##T, min, T, (Signed)b < (Signed)a ? b : a)  \
  TS_PAIR(ts_##T, max, T, (Signed)a < (Signed)b ? b : a)
TS_PAIR(ts_bool, equal, bool, a == b)
TS_PAIR(ts_bool, unequal, bool, a != b)

#define TS_INTEGER(T, Signed)                    \
  TS_ORDER(T, Signed)                            \
  TS_PAIR(ts_bool, below, T, a < b)              \
  TS_PAIR(ts_##T, div, T, (Signed)a / (Signed)b) \
  TS_PAIR(ts_##T, rem, T, (Signed)a % (Signed)b) \
  TS_PAIR(ts_##T, shift_right, T, (Signed)a >> b)
TS_INTEGER(i32, int32_t)
TS_INTEGER(i64, int64_t)

/* A float that is out of range gives the nearest integer, and NaN gives 0. `half` is half the count of integers. */
#define TS_TRUNCATE(T, I, Signed, half)                                                       \
  TS_INLINE ts_##I ts_signed_##I##_##T(ts_##T a) {                                            \
    const ts_##I top = (ts_##I)-1 / 2;                                                        \
    return a != a ? 0 : a >= half ? top : a <= -half ? top + 1 : (ts_##I)(Signed)a;           \
  }                                                                                           \
  TS_INLINE ts_##I ts_unsigned_##I##_##T(ts_##T a) { return a >= 2 * half ? (ts_##I)-1 : a > 0 ? (ts_##I)a : 0; }

/* From `whole` on every float is an integer, so adding it rounds. */
#define TS_FLOAT(T, I, whole, root)                                                                 \
  TS_ORDER(T, ts_##T)                                                                               \
  TS_TRUNCATE(T, i32, int32_t, (ts_##T)0x1p31)                                                      \
  TS_TRUNCATE(T, i64, int64_t, (ts_##T)0x1p63)                                                      \
  TS_INLINE ts_##T ts_neg_##T(ts_##T a) { return -a; }                                              \
  TS_INLINE ts_##T ts_abs_##T(ts_##T a) { return ts_bitcast_##I(ts_bitcast_##T(a) & (ts_##I)-1 / 2); } \
  TS_INLINE ts_##T ts_sqrt_##T(ts_##T a) { return TS_LIBC(root)(a); }                               \
  TS_INLINE ts_##T ts_round_##T(ts_##T a) {                                                         \
    const ts_##T size = ts_abs_##T(a);                                                              \
    const ts_##I sign = ts_bitcast_##T(a) ^ ts_bitcast_##T(size);                                   \
    return size < whole ? ts_bitcast_##I(ts_bitcast_##T(size + whole - whole) | sign) : a;          \
  }                                                                                                 \
  TS_INLINE ts_##T ts_floor_##T(ts_##T a) {                                                         \
    const ts_##T nearest = ts_round_##T(a);                                                         \
    return nearest > a ? nearest - 1 : nearest;                                                     \
  }                                                                                                 \
  TS_INLINE ts_##T ts_ceil_##T(ts_##T a) { return -ts_floor_##T(-a); }
TS_FLOAT(f32, i32, 0x1p23f, sqrtf)
TS_FLOAT(f64, i64, 0x1p52, sqrt)

/* As on every target, that of scalars is never fused. */
TS_INLINE ts_f32 ts_mul_add_f32(ts_f32 a, ts_f32 b, ts_f32 c) { return a * b + c; }

/* Without atomics there are no threads. */
#if defined __GNUC__ || defined __clang__ ? __GCC_ATOMIC_POINTER_LOCK_FREE == 2 || __CLANG_ATOMIC_POINTER_LOCK_FREE == 2 : 0
#define TS_ATOMICS
#define ts_load_atomic(address) __atomic_load_n((uintptr_t *)ts_pointer(address), __ATOMIC_SEQ_CST)
#define ts_store_atomic(address, value) __atomic_store_n((uintptr_t *)ts_pointer(address), value, __ATOMIC_SEQ_CST)
#define ts_add_atomic(address, amount) __atomic_fetch_add((uintptr_t *)ts_pointer(address), amount, __ATOMIC_SEQ_CST)
#else
#define ts_load_atomic ts_load_word
#define ts_store_atomic ts_store_word
TS_INLINE uintptr_t ts_add_atomic(uintptr_t address, uintptr_t amount) {
  const uintptr_t before = ts_load_word(address);
  ts_store_word(address, before + amount);
  return before;
}
#endif

#if defined TS_ATOMICS && (defined __x86_64__ || defined __i386__)
#define ts_spin() __builtin_ia32_pause()
#else
#define ts_spin() (void)0
#endif
