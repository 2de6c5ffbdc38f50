extern "C" int @ENTRY@_launch(const uint8_t *constants, uint8_t *tensors, uint8_t *arena,
                              cudaStream_t stream) {
  return glowpy::entry_@NUMBER@.launch(constants, tensors, arena, stream);
}

extern "C" int @ENTRY@_run(@NAME@_session *session, uint8_t *tensors) {
  return session && tensors ? session->run(glowpy::entry_@NUMBER@, tensors) : glowpy::MISALIGNED;
}
