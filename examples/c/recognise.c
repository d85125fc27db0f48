/* Reads one line of text with a PaddleOCR recogniser that `oarlock build` has compiled.
 *
 *   recognise WEIGHTS WIDTH [SCORES] < line.f32
 *
 * The line is 3 x 48 x WIDTH float32 values in [-1, 1]. It prints each character's number in the model's
 * dictionary, and writes every score to the file SCORES.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void stop(const char *why) {
  fprintf(stderr, "recognise: %s\n", why);
  exit(1);
}

static void check(int status) {
  if (status != MODEL_OK) stop(model_explain(status));
}

static size_t allocate(model_tensor *tensor) {
  size_t count = 1;
  for (int axis = 0; axis < MODEL_MAX_RANK; axis++) count *= (size_t)tensor->shape[axis];
  tensor->data = calloc(count, sizeof(float));
  if (!tensor->data) stop("there is not enough memory");
  return count;
}

/* The best class at each step, without repeats and without class 0, the blank. */
static void print_characters(const model_tensor *scores) {
  int64_t steps = scores->shape[1], classes = scores->shape[2], previous = 0;
  for (int64_t step = 0; step < steps; step++) {
    const float *row = (const float *)scores->data + step * classes;
    int64_t best = 0;
    for (int64_t other = 1; other < classes; other++)
      if (row[other] > row[best]) best = other;
    if (best && best != previous) printf("%lld ", (long long)best);
    previous = best;
  }
  printf("\n");
}

int main(int argc, char **argv) {
  if (argc < 3) stop("usage: recognise WEIGHTS WIDTH [SCORES] < line.f32");
  model_model *model;
  check(model_open(argv[1], 0, &model));

  model_tensor line = {NULL, {1, 3, 48, atoll(argv[2])}}, scores;
  check(model_shapes(model, &line, &scores));
  size_t pixels = allocate(&line), results = allocate(&scores);
  if (fread(line.data, sizeof(float), pixels, stdin) != pixels) stop("the line is shorter than its width");

  check(model_run(model, &line, &scores));
  print_characters(&scores);
  if (argc > 3) {
    FILE *file = fopen(argv[3], "wb");
    if (!file || fwrite(scores.data, sizeof(float), results, file) != results || fclose(file))
      stop("the scores cannot be written");
  }
  free(line.data);
  free(scores.data);
  model_close(model);
  return 0;
}
