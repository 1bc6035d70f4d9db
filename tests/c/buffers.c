/* Models in buffers of the caller's. `slow` has a batch of 1, and `lookup` holds its weights too. */

#include "../native/support.h"

static float data[ELEMENTS];

/* The sanitizer sees any access past its end. */
static char *new_buffer(size_t bytes) {
  char *buffer = malloc(bytes + !bytes);
  CHECK(buffer);
  return memset(buffer, 0xa5, bytes);
}

static void the_named_sizes_are_enough(void) {
  for (size_t offset = 0; offset < 64; offset += 63) {
    char *first = new_buffer(offset + slow_WEIGHTS_BUFFER_BYTES);
    char *second = new_buffer(offset + slow_INSTANCE_BUFFER_BYTES);
    slow_weights *weights;
    slow_instance *instance;
    tensmith_tensor input = slow_input(data);
    CHECK(slow_load_in(first + offset, slow_WEIGHTS_BUFFER_BYTES, NULL, 0, NULL, &weights) == TENSMITH_OK);
    CHECK(slow_create_in(second + offset, slow_INSTANCE_BUFFER_BYTES, weights, NULL, &instance) == TENSMITH_OK);
    slow_unload(weights);
    CHECK(slow_run(instance, &input, 1) == TENSMITH_OK && slow_is_right(instance, 1));
    CHECK(slow_run(instance, slow_output(instance, 0), 1) == TENSMITH_OK && slow_is_right(instance, 2));
    CHECK(slow_buffer_peak(instance) > slow_INSTANCE_BUFFER_BYTES / 10 * 9);
    slow_destroy(instance);
    free(first), free(second);
  }
}

static tensmith_status look_up(lookup_instance *instance, int64_t count) {
  static int64_t ids[500];
  for (int at = 0; at < count; at++) ids[at] = 2 * at;
  const tensmith_tensor input = {TENSMITH_INT64, 1, &count, ids, (size_t)count * sizeof *ids};
  const tensmith_status status = lookup_run(instance, &input, 1);
  for (int at = 0; at < count && status == TENSMITH_OK; at++) {
    CHECK(((const float *)lookup_output(instance, 0)->data)[2 * at + 1] == (float)(4 * at + 1));
  }
  CHECK(status == TENSMITH_OK || (status == TENSMITH_OUT_OF_MEMORY && strstr(lookup_message(instance), "memory")));
  return status;
}

static void open_shapes_need_their_peak(lookup_weights *weights) {
  enum { PLENTY = 1 << 14 };
  char *buffer = new_buffer(PLENTY);
  lookup_instance *instance;
  CHECK(lookup_create_in(buffer, PLENTY, weights, NULL, &instance) == TENSMITH_OK && !look_up(instance, 400));
  const size_t peak = lookup_buffer_peak(instance);
  lookup_destroy(instance);

  for (size_t bytes = 0; bytes <= peak; bytes++) {
    memset(buffer, 0xa5, PLENTY);
    tensmith_status status = lookup_create_in(buffer, bytes, weights, NULL, &instance);
    CHECK(status == TENSMITH_OK || (status == TENSMITH_OUT_OF_MEMORY && !instance));
    CHECK((status == TENSMITH_OK && !look_up(instance, 400)) == (bytes == peak));
    CHECK(buffer[bytes] == (char)0xa5 && !memcmp(buffer + bytes, buffer + bytes + 1, PLENTY - bytes - 1));
    lookup_destroy(instance);
  }

  /* What is freed is used again, and a run that does not fit spoils nothing. */
  CHECK(lookup_create_in(buffer, peak, weights, NULL, &instance) == TENSMITH_OK);
  for (int count = 0; count <= 400; count += 25) CHECK(look_up(instance, count) == TENSMITH_OK);
  CHECK(look_up(instance, 500) == TENSMITH_OUT_OF_MEMORY && look_up(instance, 400) == TENSMITH_OK);
  lookup_destroy(instance);
  free(buffer);
}

static void there_is_no_system(lookup_weights *loaded) {
  static char buffer[1 << 14];
  const tensmith_instance_options two = with_threads(2);
  lookup_weights *weights;
  lookup_instance *instance;
  CHECK(lookup_load(LOOKUP_WEIGHTS, NULL, &weights) == TENSMITH_UNREADABLE_WEIGHTS);
  CHECK(lookup_load(NULL, NULL, &weights) == TENSMITH_OUT_OF_MEMORY);
  CHECK(lookup_create(loaded, NULL, &instance) == TENSMITH_OUT_OF_MEMORY);
  CHECK(lookup_create_in(buffer, sizeof buffer, loaded, &two, &instance) == TENSMITH_NO_THREAD && !instance);
  CHECK(lookup_load_in(NULL, 9999, NULL, 0, NULL, &weights) == TENSMITH_INVALID_ARGUMENT && !weights);
  CHECK(lookup_load_in(buffer, 9, NULL, 0, NULL, &weights) == TENSMITH_OUT_OF_MEMORY);
  CHECK(lookup_load_in(buffer, sizeof buffer, "no weights", 10, NULL, &weights) == TENSMITH_FOREIGN_WEIGHTS);
  CHECK(lookup_create_in(NULL, 9999, loaded, NULL, &instance) == TENSMITH_INVALID_ARGUMENT);
  CHECK(lookup_create_in(buffer, sizeof buffer, loaded, NULL, NULL) == TENSMITH_INVALID_ARGUMENT);
  CHECK(!lookup_buffer_peak(NULL));
}

int main(void) {
  static char buffer[lookup_WEIGHTS_BUFFER_BYTES];
  lookup_weights *weights;
  CHECK(lookup_load_in(buffer, sizeof buffer, NULL, 0, NULL, &weights) == TENSMITH_OK);
  the_named_sizes_are_enough();
  open_shapes_need_their_peak(weights);
  there_is_no_system(weights);
  lookup_unload(weights);
  return 0;
}
