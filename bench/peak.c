/* Prints the FLOP/s of fused multiply-adds and the bytes/s read from memory, on THREADS threads.
 * Each is the best of a few tries. Build it with -O2 -march=native -ffp-contract=fast -pthread. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

enum { CHAINS = 12, STEPS = 20 * 1000 * 1000, STREAMS = 4, TOTAL_BYTES = 1 << 30, TRIES = 5 };

typedef struct share {
  pthread_t thread;
  vector *memory;
  size_t vectors;
  volatile float result;
} share;

static void *multiply_and_add(void *state) {
  share *own = state;
  vector sums[CHAINS], factor = own->memory[0];
  for (int chain = 0; chain < CHAINS; chain++) sums[chain] = own->memory[chain];
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
  }
  for (int chain = 1; chain < CHAINS; chain++) sums[0] += sums[chain];
  for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(float); lane++) own->result += sums[0][lane];
  return NULL;
}

static void *read_memory(void *state) {
  share *own = state;
  size_t apart = own->vectors / STREAMS;
  vector sum = {0};
  for (const vector *at = own->memory; at < own->memory + apart; at++) {
    sum += (at[0] + at[apart]) + (at[2 * apart] + at[3 * apart]);
  }
  for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(float); lane++) own->result += sum[lane];
  return NULL;
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double best_seconds(void *(*work)(void *), share *shares, size_t threads) {
  double best = 1e9;
  for (int attempt = 0; attempt < TRIES; attempt++) {
    double start = seconds_now();
    for (size_t n = 0; n < threads; n++) {
      if (pthread_create(&shares[n].thread, NULL, work, &shares[n]) != 0) exit(1);
    }
    for (size_t n = 0; n < threads; n++) pthread_join(shares[n].thread, NULL);
    double seconds = seconds_now() - start;
    if (seconds < best) best = seconds;
  }
  return best;
}

int main(int argc, char **argv) {
  size_t threads = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
  if (threads == 0) return 2;
  share *shares = calloc(threads, sizeof *shares);
  vector *memory = aligned_alloc(VECTOR_BYTES, TOTAL_BYTES);
  if (!shares || !memory) exit(1);
  memset(memory, 0x3f, TOTAL_BYTES); /* floats of about 0.75 */
  size_t vectors = TOTAL_BYTES / VECTOR_BYTES / threads;
  for (size_t n = 0; n < threads; n++) {
    shares[n] = (share){.memory = memory + n * vectors, .vectors = vectors};
  }
  double flops = 2.0 * STEPS * CHAINS * VECTOR_BYTES / sizeof(float) * (double)threads;
  printf("%g ", flops / best_seconds(multiply_and_add, shares, threads));
  printf("%g\n", TOTAL_BYTES / best_seconds(read_memory, shares, threads));
  free(memory);
  free(shares);
}
