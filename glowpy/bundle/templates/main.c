/* Runs and times @NAME@. Once you edit this file, glowpy leaves it alone. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#define _CRT_SECURE_NO_WARNINGS

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef _WIN32
#include <malloc.h>
#define free _aligned_free
#endif

#include "@NAME@.h"

typedef struct {
  const glowpy_tensor *tensor;
  const char *path;
} tensor_file;

static void exit_with_error(const char *subject, const char *problem) {
  fprintf(stderr, "@NAME@: %s: %s\n", subject, problem);
  exit(EXIT_FAILURE);
}

static long parse_number(const char *text, long least, long greatest) {
  char *end;
  long number = strtol(text, &end, 10);
  if (end == text || *end || number < least || number > greatest) {
    fprintf(stderr, "@NAME@: %s: expected a number from %ld to %ld\n", text, least, greatest);
    exit(EXIT_FAILURE);
  }
  return number;
}

static void *allocate_region(size_t size) {
  void *region = NULL;
#ifdef _WIN32
  region = _aligned_malloc(size, @PREFIX@_MEM_ALIGN);
#else
  if (posix_memalign(&region, @PREFIX@_MEM_ALIGN, size) != 0) region = NULL;
#endif
  if (!region) exit_with_error("allocating", "out of memory");
  return memset(region, 0, size);
}

@RUNNER@

static void exit_with_usage(FILE *stream, int status) {
  fputs("usage: @NAME@ [option...]\n"
        "  --input NAME FILE   read an input's raw elements (default: zeros, or initial state)\n"
        "  --output NAME FILE  write an output's raw elements\n"
        "  --dim NAME SIZE     choose a bounded dimension (default: its largest)\n"
        GLOWPY_RUNNER_HELP
        "  --runs N            timed runs after the first (default: 10)\n"
        "  --weights FILE      (default: the embedded ones, or those beside this program)\n",
        stream);
  exit(status);
}

static void read_exactly(const char *path, void *destination, size_t size) {
  FILE *file = fopen(path, "rb");
  if (!file) exit_with_error(path, strerror(errno));
  if (fread(destination, 1, size, file) != size || fgetc(file) != EOF) {
    fprintf(stderr, "@NAME@: %s: expected exactly %zu bytes\n", path, size);
    exit(EXIT_FAILURE);
  }
  fclose(file);
}

static void write_exactly(const char *path, const void *source, size_t size) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(source, 1, size, file) != size || fclose(file) != 0)
    exit_with_error(path, strerror(errno));
}

static uint8_t *read_constant_region(const char *path) {
  uint8_t *weights = allocate_region(@PREFIX@_CONSTANT_MEM_SIZE);
  read_exactly(path, weights, @PREFIX@_CONSTANT_MEM_SIZE);
  int status = @NAME@_verify(weights, @PREFIX@_CONSTANT_MEM_SIZE);
  if (status != GLOW_SUCCESS) exit_with_error(path, @NAME@_status_message(status));
  return weights;
}

static uint8_t *default_constant_region(const char *program) {
  if (@PREFIX@_EMBEDDED_WEIGHTS) return NULL;
  const char *slash = strrchr(program, '/');
#ifdef _WIN32
  if (strchr(slash ? slash : program, '\\')) slash = strrchr(program, '\\');
#endif
  int folder_length = slash ? (int)(slash - program) + 1 : 0;
  char path[4096];
  snprintf(path, sizeof path, "%.*s@NAME@.weights.bin", folder_length, program);
  return read_constant_region(path);
}

static void set_slot(uint8_t *mutableWeight, const glowpy_dimension *dimension, int64_t size) {
  memcpy(mutableWeight + dimension->offset, &size, sizeof size);
}

/* A call that finds a size too large leaves it in its slot. */
static void exit_with_failed_run(int status, const uint8_t *mutableWeight) {
  for (const glowpy_dimension *dimension = @ENTRY@_dimensions(); dimension->name; dimension++) {
    long long size = glowpy_slot(mutableWeight, dimension->offset), high = dimension->high;
    if (size <= high) continue;
    fprintf(stderr, "@NAME@: %s reached %lld, above its bound of %lld", dimension->name, size, high);
    if (dimension->bounded_as)
      fprintf(stderr, "; compile with a larger --dim %s=0..N", dimension->bounded_as);
    fputc('\n', stderr);
  }
  exit_with_error("running", @NAME@_status_message(status));
}

static tensor_file parse_tensor_file(const glowpy_tensor *table, char **words) {
  tensor_file file = {glowpy_find_tensor(table, words[0]), words[1]};
  if (!file.tensor) exit_with_error(words[0], "the model has no such tensor");
  return file;
}

static size_t tensor_bytes(const glowpy_tensor *tensor, const uint8_t *mutableWeight) {
  return glowpy_elements(tensor, mutableWeight) * tensor->element_size;
}

static void describe_tensor(const glowpy_tensor *tensor, const uint8_t *mutableWeight) {
  printf("%s: %s[", tensor->name, tensor->type);
  for (int axis = 0; axis < tensor->rank; axis++)
    printf("%s%lld", axis ? ", " : "", (long long)tensor->size(mutableWeight, axis));
  printf("]");

  size_t count = glowpy_elements(tensor, mutableWeight), largest = 0;
  if (count > 0 && strcmp(tensor->type, "float32") == 0) {
    const float *values = (const float *)(const void *)(mutableWeight + tensor->offset);
    for (size_t i = 0; i < count; i++) {
      if (i < 4) printf(" %g", values[i]);
      if (values[i] > values[largest]) largest = i;
    }
    printf("%s; the largest is %g, at %zu", count > 4 ? " ..." : "", values[largest], largest);
  }
  printf("\n");
}

static void show_results(const tensor_file *files, const uint8_t *mutableWeight) {
  for (const tensor_file *file = files; file->tensor; file++)
    write_exactly(file->path, mutableWeight + file->tensor->offset,
                  tensor_bytes(file->tensor, mutableWeight));
  for (const glowpy_tensor *tensor = @ENTRY@_outputs(); tensor->name; tensor++)
    describe_tensor(tensor, mutableWeight);
}

static double now_in_milliseconds(void) {
#ifdef _WIN32
  /* Declared here, as a model's tensors may have the names of windows.h's many macros. */
  __declspec(dllimport) int __stdcall QueryPerformanceCounter(long long *);
  __declspec(dllimport) int __stdcall QueryPerformanceFrequency(long long *);
  long long ticks, per_second;
  QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&per_second);
  return 1e3 * (double)ticks / (double)per_second;
#else
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
#endif
}

#ifdef @PREFIX@_INSTRUMENTED
static int glowpy_is_first_run = 1;
static double glowpy_step_start;

void glow_instrument_before(int id, int kind, int opInp, int opOut, uint8_t **opAddr, int *opSize) {
  (void)id, (void)kind, (void)opInp, (void)opOut, (void)opAddr, (void)opSize;
  glowpy_step_start = now_in_milliseconds();
}

void glow_instrument_after(int id, int kind, int opInp, int opOut, uint8_t **opAddr, int *opSize) {
  double elapsed = now_in_milliseconds() - glowpy_step_start;
  (void)kind, (void)opOut, (void)opAddr;
  if (glowpy_is_first_run) printf("step %d: %.3f ms, %d bytes out\n", id, elapsed, opSize[opInp]);
}
#endif

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  uint8_t *constantWeight = NULL;
  uint8_t *mutableWeight = allocate_region(@PREFIX@_MUTABLE_MEM_SIZE);
  int choice = GLOWPY_RUNNER_DEFAULT;
  long runs = 10;
  for (const glowpy_dimension *dimension = @ENTRY@_dimensions(); dimension->name; dimension++)
    set_slot(mutableWeight, dimension, dimension->high);

  /* Files wait until every dimension is known. Both lists end with a null tensor. */
  tensor_file *inputs = allocate_region((size_t)argc * sizeof *inputs), *next_input = inputs;
  tensor_file *outputs = allocate_region((size_t)argc * sizeof *outputs), *next_output = outputs;
  for (char **word = argv + 1; *word; word += 2) {
    if (strcmp(word[0], "--help") == 0) exit_with_usage(stdout, EXIT_SUCCESS);
    if (!word[1]) exit_with_usage(stderr, EXIT_FAILURE);
    if (strcmp(word[0], GLOWPY_RUNNER_OPTION) == 0) {
      choice = (int)parse_number(word[1], GLOWPY_RUNNER_LEAST, 4096);
    } else if (strcmp(word[0], "--runs") == 0) {
      runs = parse_number(word[1], 0, 100000000);
    } else if (strcmp(word[0], "--weights") == 0 && !constantWeight) {
      constantWeight = read_constant_region(word[1]);
    } else if (strcmp(word[0], "--input") == 0 && word[2]) {
      *next_input++ = parse_tensor_file(@ENTRY@_inputs(), ++word);
    } else if (strcmp(word[0], "--output") == 0 && word[2]) {
      *next_output++ = parse_tensor_file(@ENTRY@_outputs(), ++word);
    } else if (strcmp(word[0], "--dim") == 0 && word[2]) {
      const glowpy_dimension *dimension = glowpy_find_dimension(@ENTRY@_dimensions(), *++word);
      if (!dimension) exit_with_error(word[0], "the model has no such dimension");
      if (dimension->measured) exit_with_error(word[0], "the data decides this dimension");
      set_slot(mutableWeight, dimension, parse_number(word[1], dimension->low, dimension->high));
    } else {
      exit_with_usage(stderr, EXIT_FAILURE);
    }
  }

  if (!constantWeight) constantWeight = default_constant_region(argv[0]);
#ifdef @PREFIX@_HAS_STATE
  @NAME@_reset_state(constantWeight, mutableWeight);
#endif
  for (const tensor_file *file = inputs; file->tensor; file++)
    read_exactly(file->path, mutableWeight + file->tensor->offset,
                 tensor_bytes(file->tensor, mutableWeight));

  glowpy_runner runner = glowpy_start(constantWeight, choice);
  double *times = allocate_region((size_t)(runs + 1) * sizeof *times);
  for (long run = 0; run <= runs; run++) {
#ifdef @PREFIX@_HAS_CACHE
    if (run > 0) @NAME@_rewind(mutableWeight, 0);
#endif
    double start = now_in_milliseconds();
    int status = glowpy_run(&runner, mutableWeight);
    times[run] = now_in_milliseconds() - start;
    if (status != GLOW_SUCCESS) exit_with_failed_run(status, mutableWeight);
    /* With state, later runs have other results. */
    if (run == 0) show_results(outputs, mutableWeight);
#ifdef @PREFIX@_INSTRUMENTED
    glowpy_is_first_run = 0;
#endif
  }
  glowpy_stop(&runner);

  printf("first run: %.3f ms on %s\n", times[0], runner.place);
  if (runs > 0) {
    qsort(times + 1, (size_t)runs, sizeof *times, compare_doubles);
    printf("%ld more: median %.3f ms, best %.3f ms\n", runs, times[1 + runs / 2], times[1]);
  }

  free(times);
  free(outputs);
  free(inputs);
  free(mutableWeight);
  free(constantWeight);
  return EXIT_SUCCESS;
}
