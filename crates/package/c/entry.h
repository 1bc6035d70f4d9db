/* The API, which gives the code's integers their types, and each call its heap. */

#define TS_ASK(function, handle, ...) (tensmith_status)ts_$name_##function(ts_heap_of(handle), (uintptr_t)handle, __VA_ARGS__)

const char *$name_describe_input(size_t index, tensmith_tensor *tensor) {
  return ts_pointer(ts_$name_describe_input(0, index, (uintptr_t)tensor));
}
const char *$name_describe_output(size_t index, tensmith_tensor *tensor) {
  return ts_pointer(ts_$name_describe_output(0, index, (uintptr_t)tensor));
}
const char *$name_describe_state(size_t index, tensmith_tensor *tensor) {
  return ts_pointer(ts_$name_describe_state(0, index, (uintptr_t)tensor));
}
const char *$name_status_text(tensmith_status status) { return ts_pointer(ts_$name_status_text(0, (ts_i32)status)); }
const char *$name_variant(void) { return ts_$name_variant; }

tensmith_status $name_load(const char *path, const tensmith_load_options *options, $name_weights **weights) {
  return (tensmith_status)ts_$name_load(0, (uintptr_t)path, (uintptr_t)options, (uintptr_t)weights);
}
tensmith_status $name_load_bytes(const void *data, size_t bytes, const tensmith_load_options *options,
    $name_weights **weights) {
  return (tensmith_status)ts_$name_load_bytes(0, (uintptr_t)data, bytes, (uintptr_t)options, (uintptr_t)weights);
}
tensmith_status $name_load_in(void *buffer, size_t buffer_bytes, const void *data, size_t bytes,
    const tensmith_load_options *options, $name_weights **weights) {
  if (weights) *weights = NULL;
  if (!buffer || !weights) return TENSMITH_INVALID_ARGUMENT;
  const uintptr_t heap = ts_make_heap(buffer, buffer_bytes);
  if (!heap) return TENSMITH_OUT_OF_MEMORY;
  if (!data) return (tensmith_status)ts_$name_load(heap, 0, (uintptr_t)options, (uintptr_t)weights);
  return (tensmith_status)ts_$name_load_bytes(heap, (uintptr_t)data, bytes, (uintptr_t)options, (uintptr_t)weights);
}
size_t $name_cpu(const $name_weights *weights) { return ts_$name_cpu(0, (uintptr_t)weights); }
void $name_unload($name_weights *weights) { ts_$name_unload(0, (uintptr_t)weights); }

static tensmith_status ts_$name_make(uintptr_t heap, $name_weights *weights, const tensmith_instance_options *options,
    $name_instance **instance) {
  const ts_i32 status = ts_$name_create(heap, (uintptr_t)weights, (uintptr_t)options, (uintptr_t)instance);
#ifndef TS_ATOMICS
  /* Not even the caller's own threads can share a run. */
  if (status == TENSMITH_OK && options && options->threads > 1) {
    $name_destroy(*instance);
    *instance = NULL;
    return TENSMITH_NO_THREAD;
  }
#endif
  return (tensmith_status)status;
}
tensmith_status $name_create($name_weights *weights, const tensmith_instance_options *options,
    $name_instance **instance) {
  return ts_$name_make(0, weights, options, instance);
}
tensmith_status $name_create_in(void *buffer, size_t buffer_bytes, $name_weights *weights,
    const tensmith_instance_options *options, $name_instance **instance) {
  if (instance) *instance = NULL;
  if (!buffer || !weights || !instance) return TENSMITH_INVALID_ARGUMENT;
  const uintptr_t heap = ts_make_heap(buffer, buffer_bytes);
  return heap ? ts_$name_make(heap, weights, options, instance) : TENSMITH_OUT_OF_MEMORY;
}
size_t $name_buffer_peak(const $name_instance *instance) {
  return ts_heap_of(instance) ? ts_get(ts_heap_of(instance), TS_PEAK) : 0;
}
void $name_destroy($name_instance *instance) { ts_$name_destroy(0, (uintptr_t)instance); }

tensmith_status $name_run($name_instance *instance, const tensmith_tensor *inputs, size_t count) {
  return TS_ASK(run, instance, (uintptr_t)inputs, count);
}
tensmith_status $name_start($name_instance *instance, const tensmith_tensor *inputs, size_t count) {
  return TS_ASK(start, instance, (uintptr_t)inputs, count);
}
tensmith_status $name_step($name_instance *instance, size_t budget) { return TS_ASK(step, instance, budget); }
const tensmith_tensor *$name_output(const $name_instance *instance, size_t index) {
  return ts_pointer(ts_$name_output(0, (uintptr_t)instance, index));
}
const char *$name_message(const $name_instance *instance) {
  return ts_pointer(ts_$name_message(0, (uintptr_t)instance));
}

tensmith_status $name_reset($name_instance *instance) {
  return (tensmith_status)ts_$name_reset(ts_heap_of(instance), (uintptr_t)instance);
}
tensmith_status $name_save_state($name_instance *instance, const tensmith_tensor **state) {
  return TS_ASK(save_state, instance, (uintptr_t)state);
}
tensmith_status $name_restore_state($name_instance *instance, const tensmith_tensor *state, size_t count) {
  return TS_ASK(restore_state, instance, (uintptr_t)state, count);
}

/* For tensmith's own profiles. */
tensmith_status $name_private_step($name_instance *instance, size_t *position);
tensmith_status $name_private_step($name_instance *instance, size_t *position) {
  return TS_ASK(private_step, instance, (uintptr_t)position);
}

#undef TS_ASK
