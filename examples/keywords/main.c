/* Runs a keyword spotter on features that lie in flash. It uses no heap, C library or float. */
#include "board.h"
#include "kws.h"

/* In the order of MLPerf Tiny's model. */
static const char *const WORDS[] = {"down",  "go",   "left", "no",  "off",     "on",
                                    "right", "stop", "up",   "yes", "silence", "unknown"};

/* In place of a microphone and its front end. */
extern const int8_t features[], features_end[];
__asm__(".pushsection .rodata\n"
        "features: .incbin \"features.bin\"\n"
        "features_end:\n"
        ".popsection");

/* The input, the output and all between them. */
GLOW_MEM_ALIGN(KWS_MEM_ALIGN) static uint8_t memory[KWS_MUTABLE_MEM_SIZE];

static void print_number(unsigned number) {
  if (number >= 10) print_number(number / 10);
  print((char[]){(char)('0' + number % 10), '\0'});
}

int main(void) {
  const glowpy_tensor *input = kws_inputs(), *output = kws_outputs();
  int8_t *frames = (int8_t *)memory + input->offset;
  for (size_t i = 0; i < input->max_elements; i++)
    frames[i] = features + i < features_end ? features[i] : (int8_t)input->zero_point;

  int status = kws(NULL, memory, NULL); /* The weights are in flash, and there is no other arena. */
  if (status != GLOW_SUCCESS) {
    print(kws_status_message(status));
    return status;
  }

  const int8_t *scores = (int8_t *)memory + output->offset;
  for (size_t i = 0; i < output->max_elements && i < sizeof WORDS / sizeof *WORDS; i++) {
    print(WORDS[i]);
    print(": ");
    print_number((unsigned)(scores[i] - output->zero_point));
    print("/256\n");
  }
  return 0;
}
