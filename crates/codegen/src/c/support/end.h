#if defined __clang__ && defined TS_FORCED_SSE2
#pragma clang attribute pop
#elif defined __GNUC__ && !defined __clang__
#pragma GCC pop_options
#endif
