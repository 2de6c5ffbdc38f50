/* What a core can do at most: read memory, and multiply bytes. For x86-64 with AVX2 or later. */
#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __AVX512VNNI__
typedef __m512i vector;
#define STEP(sum, a, b) _mm512_dpbusd_epi32(sum, a, b)
#elif defined(__AVXVNNI__)
typedef __m256i vector;
#define STEP(sum, a, b) _mm256_dpbusd_avx_epi32(sum, a, b)
#else /* The sums have 16 bits, which is enough only for weights of 4. */
typedef __m256i vector;
#define STEP(sum, a, b) _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))
#endif

enum { SUMS = 12, AHEAD = 2048 };

int64_t read_all(const char *bytes, size_t size) {
  vector total = {0};
  for (size_t at = 0; at < size; at += 64) {
    __builtin_prefetch(bytes + at + AHEAD);
    for (size_t part = 0; part < 64; part += sizeof total) total ^= *(const vector *)(bytes + at + part);
  }
  return total[0] ^ total[1] ^ total[2] ^ total[3];
}

/* It returns how many operations that was. */
int64_t multiply(int64_t trips) {
  vector sums[SUMS] = {{0}}, a = {1}, b = {2};
  for (int64_t trip = 0; trip < trips; trip++)
#pragma GCC unroll 12
    for (int i = 0; i < SUMS; i++) {
      __asm__ volatile("" : "+v"(a)); /* so that no product is known from the last */
      sums[i] = STEP(sums[i], a, b);
      __asm__ volatile("" : "+v"(sums[i]));
    }
  return 2 * trips * SUMS * (int64_t)sizeof a;
}
