/* Firmware that runs a bundle on the inputs in a file, and counts SysTick's ticks for each call. */
#include <stddef.h>
#include <stdint.h>

#include "model.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TICKS REGISTER(0xE000E018)

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023 };

GLOW_MEM_ALIGN(MODEL_MEM_ALIGN) static uint8_t tensors[MODEL_MUTABLE_MEM_SIZE];
static uint64_t stack[2048];

static uintptr_t semihost(uintptr_t operation, uintptr_t argument) {
  register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static uintptr_t ask(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third) {
  return semihost(operation, (uintptr_t)(uintptr_t[]){first, second, third});
}

static void reset(void) {
  REGISTER(0xE000ED88) |= 0xFu << 20; /* the floating-point and vector unit */
  __asm__ volatile("dsb; isb");
  REGISTER(0xE000E014) = 0xFFFFFF;
  REGISTER(0xE000E010) = 5;
  uintptr_t in = ask(OPEN, (uintptr_t) "in", 1, 2), out = ask(OPEN, (uintptr_t) "out", 5, 3);
#if HAS_STATE
  model_reset_state(NULL, tensors);
#endif
  while (ask(READ, in, (uintptr_t)tensors + INPUT, INPUT_BYTES) == 0) {
    uint32_t ticks = TICKS;
    if (model(NULL, tensors, NULL) != GLOW_SUCCESS) semihost(EXIT, FAILED);
    ticks = (ticks - TICKS) & 0xFFFFFF;
    ask(WRITE, out, (uintptr_t)&ticks, sizeof ticks);
    ask(WRITE, out, (uintptr_t)tensors + OUTPUT, OUTPUT_BYTES);
  }
  semihost(EXIT, FINISHED);
}

static void fault(void) { semihost(EXIT, FAILED); }

__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*handlers[3])(void);
} vectors = {stack + 2048, {reset, fault, fault}};
