/* Opens the demo's model as a shared library, and has it read a stroke as a 1: dynamic LIBRARY WEIGHTS. */

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

#define FIND(function)                                  \
  __typeof__(model_##function) *function;               \
  void *function##_address = dlsym(library, "model_" #function); \
  if (!function##_address) return puts(dlerror()), 1;   \
  memcpy(&function, &function##_address, sizeof function)

int main(int count, char **arguments) {
  void *library = count == 3 ? dlopen(arguments[1], RTLD_NOW) : NULL;
  if (!library) return puts(count == 3 ? dlerror() : "give a library and its weights"), 1;
  FIND(load);
  FIND(create);
  FIND(run);
  FIND(output);
  FIND(destroy);
  FIND(unload);

  float pixels[64];
  for (int at = 0; at < 64; at++) pixels[at] = at % 8 == 3 || at % 8 == 4;
  const int64_t dims[] = {1, 1, 8, 8};
  const tensmith_tensor image = {TENSMITH_FLOAT32, 4, dims, pixels, sizeof pixels};
  const tensmith_instance_options options = {.size = sizeof options, .threads = 2};
  model_weights *weights;
  model_instance *instance;
  if (load(arguments[2], NULL, &weights) || create(weights, &options, &instance) || run(instance, &image, 1)) {
    return puts("a call failed"), 1;
  }
  const float one = ((const float *)output(instance, 0)->data)[1];
  printf("a 1, with probability %f\n", one);
  destroy(instance);
  unload(weights);
  return dlclose(library) || !(one > 0.5f && one <= 1);
}
