/* A product and a sum are fused only where the code says so. */
#if defined __clang__
#pragma STDC FP_CONTRACT OFF
#elif defined __GNUC__
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off")
#elif defined _MSC_VER
#pragma fp_contract(off)
#elif !defined __TINYC__
#pragma STDC FP_CONTRACT OFF
#endif

/* The x87 neither rounds to a value's type nor keeps the bits of a NaN. */
#if defined __i386__ && !defined __SSE2_MATH__ && defined __clang__
#define TS_FORCED_SSE2
#pragma clang attribute push(__attribute__((target("sse2"))), apply_to = function)
#elif defined __i386__ && !defined __SSE2_MATH__ && defined __GNUC__
#define TS_FORCED_SSE2
#pragma GCC target("sse2,fpmath=sse")
#endif
