/* One compiled model, in C11. Written by tensmith: compile the model again rather than edit this file.
 *
 *     cc -O2 -march=native -c $name.c        and link with -lm -pthread
 *
 * It needs no other file. The processor that it is built for decides which variant of the code is used.
 *
 *     -DTENSMITH_FREESTANDING    no files, threads or malloc: use $name_load_in and $name_create_in
 *     -DTENSMITH_NO_VECTORS      plain loops in place of the compiler's vector extensions
 */

#if __STDC_HOSTED__ && !defined TENSMITH_FREESTANDING && (defined __unix__ || defined __APPLE__)
#define TS_POSIX
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE 1
#endif
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#elif __STDC_HOSTED__ && !defined TENSMITH_FREESTANDING
#define TS_STDIO
#include <stdio.h>
#include <stdlib.h>
#endif
