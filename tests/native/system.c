/* What the C API asks of its operating system and processor: files, threads, sleep and the choice of a variant. It is
 * plain C99, for every system. `lookup` and `bytes` are models of models.py, and `bytes` holds its weights. It prints
 * the variant of `bytes`. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bytes.h"
#include "lookup.h"

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

enum { ROWS = 2003, DEPTH = 64, COLUMNS = 32 };

static void files(void) {
  lookup_weights *weights;
  lookup_instance *instance;
  CHECK(lookup_load("missing", NULL, &weights) == TENSMITH_UNREADABLE_WEIGHTS);
  CHECK(lookup_load("\xff", NULL, &weights) == TENSMITH_UNREADABLE_WEIGHTS);
  CHECK(lookup_load("lookup", NULL, &weights) != TENSMITH_OK);
  CHECK(lookup_load("empty", NULL, &weights) == TENSMITH_FOREIGN_WEIGHTS);
  CHECK(lookup_load("bytes/model.weights", NULL, &weights) == TENSMITH_FOREIGN_WEIGHTS);
  /* A copy of its weights, whose name is in UTF-8. */
  CHECK(lookup_load("\xc3\xa9\xe2\x82\xac", NULL, &weights) == TENSMITH_OK);
  CHECK(lookup_create(weights, NULL, &instance) == TENSMITH_OK);
  lookup_unload(weights);
  const int64_t one = 1, id = 3;
  tensmith_tensor ids = {TENSMITH_INT64, 1, &one, &id, sizeof id};
  CHECK(lookup_run(instance, &ids, 1) == TENSMITH_OK && *(const float *)lookup_output(instance, 0)->data == 6);
  lookup_destroy(instance);
}

static void multiply(bytes_instance *instance, size_t budget) {
  static const int64_t dims[] = {ROWS, DEPTH};
  static uint8_t codes[ROWS][DEPTH];
  tensmith_tensor input = {TENSMITH_UINT8, 2, dims, codes, sizeof codes};
  for (int at = 0; at < ROWS * DEPTH; at++) codes[at / DEPTH][at % DEPTH] = (uint8_t)rand();
  tensmith_status status = bytes_start(instance, &input, 1);
  CHECK(status == TENSMITH_OK);
  do status = bytes_step(instance, budget);
  while (status == TENSMITH_PAUSED);
  CHECK(status == TENSMITH_OK);

  const int32_t *products = bytes_output(instance, 0)->data;
  for (int row = 0; row < ROWS; row++) {
    int32_t sum = 0;
    for (int at = 0; at < DEPTH; at++) sum += codes[row][at];
    for (int at = 0; at < COLUMNS; at++) CHECK(*products++ == sum * (at % 2 ? -128 : 127));
  }
}

int main(void) {
  bytes_weights *weights;
  bytes_instance *instance;
  files();
  CHECK(bytes_load(NULL, NULL, &weights) == TENSMITH_OK);
  for (size_t threads = 1; threads <= 3; threads += 2) {
    tensmith_instance_options options = {.size = sizeof options, .threads = threads};
    CHECK(bytes_create(weights, &options, &instance) == TENSMITH_OK);
    for (size_t budget = 0; budget < 2; budget++) {
      multiply(instance, budget);
      /* Long enough for the other threads to fall asleep. */
      for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 20;) continue;
    }
    bytes_destroy(instance);
  }
  printf("variant %d\n", (int)bytes_cpu(weights));
  bytes_unload(weights);
  return 0;
}
