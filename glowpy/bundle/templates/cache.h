/* Keep the first `length` rows of the caches. It fails, and changes nothing, if they hold fewer. */
#define @PREFIX@_HAS_CACHE 1
static inline int @NAME@_rewind(uint8_t *mutableWeight, int64_t length) {
  static const size_t offsets[] = {@LENGTHS@};
  for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++)
    if (length < 0 || length > glowpy_slot(mutableWeight, offsets[i])) return GLOWPY_BAD_DIMENSION;
  for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++)
    *(int64_t *)(void *)(mutableWeight + offsets[i]) = length;
  return GLOW_SUCCESS;
}
