/* Serves one instance of a model on standard input and output: server MODEL THREADS CPU WEIGHTS.
 *
 * All numbers are 64-bit and little-endian, and bytes follow their count. A request is a task, a number, and for
 * the first two tasks that many tensors. A tensor is its type, its rank, its dims and its bytes. An answer is a
 * mark, a status, and then a message or what the task gives. The first answer comes unasked. */

#define _POSIX_C_SOURCE 200809L

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

/* $models */

enum task { OPEN, SET_INPUTS, SET_STATE, REWIND, RUN, GET_OUTPUTS, PROFILE, CLOSE };

/* The C API, with the same types for every model. */
enum call { LOAD, CREATE, UNLOAD, DESTROY, RESET, RESTORE, START, STEP, PLAN_STEP, OUTPUT, MESSAGE };

struct tensors {
  tensmith_tensor *items;
  size_t count;
};

static struct {
  const char *path, *variant, *message;
  tensmith_load_options loading;
  tensmith_instance_options creating;
  void *weights, *instance;
  struct tensors inputs, state;
  const tensmith_tensor *output;
  size_t cpu, position;
} it;

#define ADAPTER(name, its_variant)                                                                      \
  tensmith_status name##_private_step(name##_instance *instance, size_t *position);                     \
  static tensmith_status name##_adapter(enum call call, size_t number) {                                \
    tensmith_status status = TENSMITH_OK;                                                               \
    name##_weights *weights = it.weights;                                                               \
    name##_instance *instance = it.instance;                                                            \
    switch (call) {                                                                                     \
    case LOAD: status = name##_load(*it.path ? it.path : NULL, &it.loading, &weights); break;           \
    case CREATE:                                                                                        \
      it.cpu = name##_cpu(weights), it.variant = its_variant;                                           \
      status = name##_create(weights, &it.creating, &instance);                                         \
      break;                                                                                            \
    case UNLOAD: name##_unload(weights), weights = NULL; break;                                         \
    case DESTROY: name##_destroy(instance), instance = NULL; break;                                     \
    case RESET: return name##_reset(instance);                                                          \
    case RESTORE: return name##_restore_state(instance, it.state.items, it.state.count);                \
    case START: return name##_start(instance, it.inputs.items, it.inputs.count);                        \
    case STEP: return name##_step(instance, number);                                                    \
    case PLAN_STEP: return name##_private_step(instance, &it.position);                                 \
    case OUTPUT: it.output = name##_output(instance, number); break;                                    \
    case MESSAGE: it.message = instance ? name##_message(instance) : name##_status_text((int)number);   \
    }                                                                                                   \
    it.weights = weights, it.instance = instance;                                                       \
    return status;                                                                                      \
  }
FOR_EACH_MODEL(ADAPTER)

#define ROW(name, its_variant) name##_adapter,
static tensmith_status (*const adapters[])(enum call, size_t) = {FOR_EACH_MODEL(ROW)};
static tensmith_status (*api)(enum call, size_t);

static void *resize(void *memory, uint64_t bytes) {
  memory = (size_t)bytes == bytes ? realloc(memory, bytes ? (size_t)bytes : 1) : NULL;
  if (!memory) fputs("out of memory\n", stderr), exit(1);
  return memory;
}

static uint64_t now(void) {
  struct timespec time;
#ifdef _WIN32
  timespec_get(&time, TIME_UTC);
#else
  clock_gettime(CLOCK_MONOTONIC, &time);
#endif
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint64_t get(uint64_t at_the_end) {
  uint64_t number;
  return fread(&number, sizeof number, 1, stdin) == 1 ? number : at_the_end;
}

static void *get_bytes(uint64_t count) {
  void *bytes = resize(NULL, count);
  if (fread(bytes, 1, (size_t)count, stdin) != count) exit(1);
  return bytes;
}

static void drop(struct tensors *tensors) {
  for (size_t i = 0; i < tensors->count; i++) {
    free((void *)(uintptr_t)tensors->items[i].dims);
    free((void *)(uintptr_t)tensors->items[i].data);
  }
  free(tensors->items);
}

static void get_tensors(struct tensors *tensors, size_t count) {
  drop(tensors);
  *tensors = (struct tensors){resize(NULL, count * sizeof(tensmith_tensor)), count};
  for (tensmith_tensor *tensor = tensors->items; count--; tensor++) {
    tensor->type = (size_t)get(0);
    tensor->rank = (size_t)get(0);
    tensor->dims = get_bytes(tensor->rank * sizeof(int64_t));
    uint64_t bytes = get(0);
    tensor->data = get_bytes(bytes);
    tensor->bytes = (size_t)bytes;
  }
}

static void put(uint64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void put_bytes(const void *bytes, size_t count) {
  put(count);
  if (count) fwrite(bytes, 1, count, stdout);
}

/* Begins an answer, and returns whether it goes on. */
static int answer(tensmith_status status) {
  fputs("tensmith", stdout);
  put((uint64_t)status);
  if (status == TENSMITH_OK) return 1;
  api(MESSAGE, (size_t)status);
  put_bytes(it.message, strlen(it.message));
  return 0;
}

static void begin(void) {
  tensmith_status status = api(LOAD, 0);
  if (status == TENSMITH_OK) status = api(CREATE, 0);
  api(UNLOAD, 0);
  if (answer(status)) put(it.cpu), put_bytes(it.variant, strlen(it.variant));
}

static void run(size_t budget) {
  uint64_t start = now();
  tensmith_status status = api(START, 0);
  if (status == TENSMITH_OK) {
    do status = api(STEP, budget);
    while (status == TENSMITH_PAUSED);
  }
  uint64_t elapsed = now() - start;
  if (answer(status)) put(elapsed);
}

static void put_outputs(void) {
  size_t count = 0;
  while (api(OUTPUT, count), it.output) count++;
  answer(TENSMITH_OK), put(count);
  for (size_t i = 0; i < count; i++) {
    api(OUTPUT, i);
    put(it.output->type), put(it.output->rank);
    for (size_t axis = 0; axis < it.output->rank; axis++) put((uint64_t)it.output->dims[axis]);
    put_bytes(it.output->data, it.output->bytes);
  }
}

static void profile(void) {
  uint64_t(*steps)[2] = NULL;
  size_t count = 0, room = 0;
  tensmith_status status = api(START, 0);
  for (int goes_on = status == TENSMITH_OK; goes_on; goes_on = status == TENSMITH_PAUSED, count++) {
    if (count == room) steps = resize(steps, (room = 2 * room + 256) * sizeof *steps);
    uint64_t start = now();
    status = api(PLAN_STEP, 0);
    steps[count][1] = now() - start;
    steps[count][0] = it.position;
  }
  if (answer(status)) put(count), fwrite(steps, sizeof *steps, count, stdout);
  free(steps);
}

int main(int count, char **arguments) {
  if (count != 5) return 2;
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY), _setmode(_fileno(stdout), _O_BINARY);
#endif
  api = adapters[atoi(arguments[1])];
  it.creating.size = sizeof it.creating, it.creating.threads = (size_t)atoi(arguments[2]);
  it.loading.size = sizeof it.loading, it.loading.cpu = (size_t)atoi(arguments[3]);
  it.path = arguments[4];
  for (uint64_t task = OPEN, number = 0; task != CLOSE; task = get(CLOSE), number = get(0)) {
    switch (task) {
    case OPEN: begin(); break;
    case SET_INPUTS: get_tensors(&it.inputs, (size_t)number), answer(TENSMITH_OK); break;
    case SET_STATE: get_tensors(&it.state, (size_t)number), answer(TENSMITH_OK); break;
    case REWIND: answer(api(it.state.items ? RESTORE : RESET, 0)); break;
    case RUN: run((size_t)number); break;
    case GET_OUTPUTS: put_outputs(); break;
    case PROFILE: profile(); break;
    default: return 2;
    }
    fflush(stdout);
  }
  api(DESTROY, 0);
  drop(&it.inputs), drop(&it.state);
  return 0;
}
