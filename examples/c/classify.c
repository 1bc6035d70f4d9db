/* Reads a drawing of a digit from standard input, and says which digit it is. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digits.h"

enum { SIDE = 8, CLASSES = 10 };

/* Eight lines of eight marks: . for paper, + for grey and # for ink. Returns whether it was that. */
static int read_drawing(FILE *file, float pixels[SIDE * SIDE]) {
  static const char shades[] = ".+#";
  int count = 0;
  for (int mark; (mark = getc(file)) != EOF;) {
    if (mark == '\n' || mark == '\r') continue;
    const char *shade = memchr(shades, mark, strlen(shades));
    if (!shade || count == SIDE * SIDE) return 0;
    pixels[count++] = (float)(shade - shades) / 2;
  }
  return count == SIDE * SIDE;
}

static tensmith_status classify(digits_instance *instance, const float pixels[SIDE * SIDE]) {
  tensmith_tensor image;
  digits_describe_input(0, &image); /* its type, shape and size */
  image.data = pixels;
  tensmith_status status = digits_run(instance, &image, 1);
  if (status != TENSMITH_OK) return status;

  const float *probabilities = digits_output(instance, 0)->data;
  int best = 0;
  for (int digit = 1; digit < CLASSES; digit++) {
    if (probabilities[digit] > probabilities[best]) best = digit;
  }
  printf("%d (%.1f%%)\n", best, 100 * probabilities[best]);
  return TENSMITH_OK;
}

int main(void) {
  float pixels[SIDE * SIDE];
  if (!read_drawing(stdin, pixels)) {
    fputs("draw a digit in eight lines of eight marks: . + or #\n", stderr);
    return EXIT_FAILURE;
  }

  digits_weights *weights;
  digits_instance *instance;
  tensmith_status status = digits_load(NULL, NULL, &weights); /* from inside digits.o */
  if (status == TENSMITH_OK) status = digits_create(weights, NULL, &instance);
  digits_unload(weights); /* the instance keeps them */
  if (status != TENSMITH_OK) {
    fprintf(stderr, "%s\n", digits_status_text(status));
    return EXIT_FAILURE;
  }

  status = classify(instance, pixels);
  if (status != TENSMITH_OK) fprintf(stderr, "%s\n", digits_message(instance));
  digits_destroy(instance);
  return status == TENSMITH_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
