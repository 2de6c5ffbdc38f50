int @ENTRY@_launch(const uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations,
    struct CUstream_st *stream);
int @ENTRY@_run(@NAME@_session *session, uint8_t *mutableWeight);

/* Launch on the default stream, and wait. */
static inline int @ENTRY@(uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations) {
  int glowpy_status = @ENTRY@_launch(constantWeight, mutableWeight, activations, NULL);
  return glowpy_status ? glowpy_status : @NAME@_wait(activations, NULL);
}
