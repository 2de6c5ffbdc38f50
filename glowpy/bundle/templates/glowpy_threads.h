/* An optional pool of threads for glowpy bundles. One copy serves every bundle in a program. */
#ifndef GLOWPY_THREADS_H
#define GLOWPY_THREADS_H

#ifdef __cplusplus
extern "C" {
#endif

@POOL@

/* Start a pool of `threads` threads, of which the caller will be one. Returns null on failure.
 * Several threads may use a pool: a call that finds it busy does its own work alone. */
glowpy_pool *glowpy_threads_start(int threads);

/* End the threads and free the pool, which nothing may still be using. It may be null. */
void glowpy_threads_stop(glowpy_pool *pool);

#ifdef __cplusplus
}
#endif
#endif
