
/* What only a model in C has. */

#ifndef TENSMITH_SOURCE_$name_H
#define TENSMITH_SOURCE_$name_H

#ifdef __cplusplus
extern "C" {
#endif

/* Sizes of buffers that are always enough, at any alignment. An instance's is for one thread. */
$sizes
/* Like $name_load_bytes and $name_create, but all the memory that the weights or the instance ever need comes from
 * the buffer, and malloc is never called. The buffer is theirs alone until they are freed. A call that finds it too
 * small gives TENSMITH_OUT_OF_MEMORY.
 *
 * NULL data means the weights inside the code. Data that is not aligned to 64 bytes is copied, and then the buffer
 * must be larger by that much and 128 bytes. */
tensmith_status $name_load_in(void *buffer, size_t buffer_bytes, const void *data, size_t bytes,
    const tensmith_load_options *options, $name_weights **weights);
tensmith_status $name_create_in(void *buffer, size_t buffer_bytes, $name_weights *weights,
    const tensmith_instance_options *options, $name_instance **instance);

/* The most of its buffer that the instance has used, or 0 if it has none. A buffer of that size and the same
 * alignment is enough for the same calls to the same build. */
size_t $name_buffer_peak(const $name_instance *instance);

/* The variant of the code that the C compiler's options chose, such as "avx2". */
const char *$name_variant(void);

#ifdef __cplusplus
}
#endif

#endif
