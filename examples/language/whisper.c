/* Transcribes a file of float32 log-mel features into token ids.
 *   whisper WEIGHTS FEATURES STOP_TOKEN START_TOKEN... */
#include <stdio.h>
#include <stdlib.h>

#include "whisper.h"

static _Alignas(WHISPER_MEM_ALIGN) uint8_t tensors[WHISPER_MUTABLE_MEM_SIZE];
static _Alignas(WHISPER_MEM_ALIGN) uint8_t arena[WHISPER_ACTIVATIONS_MEM_SIZE];

static void require(int holds, const char *subject, const char *problem) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(EXIT_FAILURE);
}

static void read_file(const char *path, void *into, size_t size) {
  FILE *file = fopen(path, "rb");
  require(into && file && fread(into, size, 1, file), path, "cannot read it, or it is too short");
  fclose(file);
}

int main(int argc, char **argv) {
  int count = argc - 4;
  require(count > 0 && count <= WHISPER_decoder_sequence_length_MAX, "whisper",
          "give the weights, the features, a stop token and a few tokens to start from");
  uint8_t *weights = aligned_alloc(WHISPER_MEM_ALIGN, WHISPER_CONSTANT_MEM_SIZE);
  read_file(argv[1], weights, WHISPER_CONSTANT_MEM_SIZE);
  read_file(argv[2], whisper_input_input_features(tensors),
            WHISPER_input_features_ELEMENTS * sizeof(float));

  whisper_reset_state(weights, tensors);
  int status = encoder(weights, tensors, arena); /* Its result stays in `tensors`. */
  int64_t *tokens = whisper_input_input_ids(tensors), stop = atoll(argv[3]);
  const float *logits = whisper_output_logits(tensors);
  for (int at = 0; at < count; at++) tokens[at] = atoll(argv[4 + at]);
  for (; status == GLOW_SUCCESS; count = 1) {
    *whisper_dim_decoder_sequence_length(tensors) = count;
    if ((status = decoder(weights, tensors, arena)) != GLOW_SUCCESS) break;
    int best = 0;
    for (int token = 1; token < WHISPER_logits_ELEMENTS; token++)
      if (logits[token] > logits[best]) best = token;
    if (best == stop) break;
    printf("%d ", best);
    tokens[0] = best;
  }
  printf("\n");
  require(!status || status == GLOWPY_CACHE_FULL, "whisper", whisper_status_message(status));
  free(weights);
  return EXIT_SUCCESS;
}
