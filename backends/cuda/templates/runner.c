#define GLOWPY_RUNNER_OPTION "--device"
#define GLOWPY_RUNNER_HELP "  --device N          (default: 0)\n"
#define GLOWPY_RUNNER_LEAST 0
#define GLOWPY_RUNNER_DEFAULT 0

typedef struct {
  @NAME@_session *session;
  char place[32];
} glowpy_runner;

static glowpy_runner glowpy_start(uint8_t *constantWeight, int device) {
  glowpy_runner runner;
  int status = @NAME@_open(&runner.session, constantWeight, device);
  snprintf(runner.place, sizeof runner.place, "device %d", device);
  if (status != GLOW_SUCCESS) {
    fprintf(stderr, "@NAME@: %s: %s: %s\n", runner.place, @NAME@_status_message(status),
            @NAME@_device_message());
    exit(EXIT_FAILURE);
  }
  return runner;
}

static int glowpy_run(glowpy_runner *runner, uint8_t *mutableWeight) {
  int status = @NAME@_run(runner->session, mutableWeight);
  if (status >= GLOWPY_NO_DEVICE && status <= GLOWPY_CANNOT_CAPTURE)
    exit_with_error(runner->place, @NAME@_device_message());
  return status;
}

static void glowpy_stop(glowpy_runner *runner) { @NAME@_close(runner->session); }
