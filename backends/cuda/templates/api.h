/* The weights are the bytes of @NAME@.weights.bin. */
#define @PREFIX@_EMBEDDED_WEIGHTS 0

/* With the three regions in the current device's memory. The stream is a cudaStream_t.
 *
 * @NAME@_launch puts a run on the stream, and returns what went wrong in doing so. It allocates
 * nothing and does not wait, so a CUDA graph can capture it, unless the model has a branch or a
 * loop whose length is not fixed. @NAME@_wait waits for the stream, and returns what went wrong in
 * the run. During a capture, a call that would wait does nothing and gives GLOWPY_CANNOT_CAPTURE. */
struct CUstream_st;
int @NAME@_launch(const uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations,
    struct CUstream_st *stream);
int @NAME@_wait(uint8_t *activations, struct CUstream_st *stream);

/* With host memory. A session holds the three regions on one device, for one call at a time.
 * @NAME@_run copies the inputs and dimensions from a mutable region on the host, runs the model,
 * and copies the outputs and dimensions back. */
typedef struct @NAME@_session @NAME@_session;
int @NAME@_open(@NAME@_session **session, const uint8_t *weights, int device);
int @NAME@_run(@NAME@_session *session, uint8_t *mutableWeight);
void @NAME@_close(@NAME@_session *session);

/* A run copies any state both ways too, until @NAME@_send_state has put it on the device. From
 * then on it stays there, and @NAME@_fetch_state reads it. */
int @NAME@_send_state(@NAME@_session *session, const uint8_t *mutableWeight);
int @NAME@_fetch_state(@NAME@_session *session, uint8_t *mutableWeight);

/* Each entry has those two ways to run it. Any that are named after the bundle run the first. */
@ENTRIES@

/* CUDA's words for the last of its errors that these functions met on this thread. */
const char *@NAME@_device_message(void);
