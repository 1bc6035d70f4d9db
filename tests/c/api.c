/* The native libraries' test of the C API, with the one variant that a model in C has. */

#define _POSIX_C_SOURCE 200809L
#include "lookup.h"

#define TENSMITH_CPU_AVX2 TENSMITH_CPU_PORTABLE
#include "../native/api.c"
