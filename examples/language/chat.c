/* Continues a prompt of token ids, always with the likeliest token.
 *   chat WEIGHTS STOP_TOKEN TOKEN... */
#include <stdio.h>
#include <stdlib.h>

#include "chat.h"

static _Alignas(CHAT_MEM_ALIGN) uint8_t tensors[CHAT_MUTABLE_MEM_SIZE];
static _Alignas(CHAT_MEM_ALIGN) uint8_t arena[CHAT_ACTIVATIONS_MEM_SIZE];

static int fail(const char *problem) {
  fprintf(stderr, "chat: %s\n", problem);
  return EXIT_FAILURE;
}

int main(int argc, char **argv) {
  int count = argc - 3;
  if (count < 1) return fail("give the weights, a stop token and a prompt");
  if (count > CHAT_sequence_length_MAX) return fail("the prompt is too long");
  uint8_t *weights = aligned_alloc(CHAT_MEM_ALIGN, CHAT_CONSTANT_MEM_SIZE);
  FILE *file = fopen(argv[1], "rb");
  if (!weights || !file || !fread(weights, CHAT_CONSTANT_MEM_SIZE, 1, file))
    return fail("cannot read the weights");
  fclose(file);

  int64_t *tokens = chat_input_input_ids(tensors), stop = atoll(argv[2]);
  const float *logits = chat_output_logits(tensors);
  for (int at = 0; at < count; at++) tokens[at] = atoll(argv[3 + at]);
  chat_reset_state(weights, tensors);
  for (;; count = 1) {
    *chat_dim_sequence_length(tensors) = count;
    int status = chat(weights, tensors, arena); /* The tokens follow those in the cache. */
    if (status == GLOWPY_CACHE_FULL) break;
    if (status != GLOW_SUCCESS) return fail(chat_status_message(status));
    int best = 0;
    for (int token = 1; token < CHAT_logits_ELEMENTS; token++)
      if (logits[token] > logits[best]) best = token;
    if (best == stop) break;
    printf("%d ", best);
    tokens[0] = best;
  }
  printf("\n");
  free(weights);
  return EXIT_SUCCESS;
}
