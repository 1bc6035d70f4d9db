/* Includes a model in C. On one thread it runs in a buffer of the size that it names, if it names one. */

#define $name_create $name_create_anywhere
#include "$file"
#undef $name_create

tensmith_status $name_create($name_weights *weights, const tensmith_instance_options *options,
    $name_instance **instance) {
#ifdef $name_INSTANCE_BUFFER_BYTES
  static char *buffer;
  if (options->threads == 1 && (buffer = malloc($name_INSTANCE_BUFFER_BYTES + 1))) {
    return $name_create_in(buffer + 1, $name_INSTANCE_BUFFER_BYTES, weights, options, instance);
  }
#endif
  return $name_create_anywhere(weights, options, instance);
}
