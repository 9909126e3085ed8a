#include "runtime/memory_plan.h"
#include "support/harness.h"

typedef LIST(placement) placements;

/* Checks the plan, and returns its size over the peak of live bytes. */
static double plan_and_check(arena *memory, placements buffers, int neighbours) {
  int64_t total_bytes = plan_memory(memory, buffers.items, buffers.count);
  for (int i = 0; i < buffers.count; i++) {
    const placement *a = &buffers.items[i];
    assert_int_equal(a->offset % SLOT_ALIGNMENT, 0);
    assert_true(a->offset >= 0 && a->offset + a->size_bytes <= total_bytes);
    for (const placement *b = buffers.items + larger(0, i - neighbours); b < a; b++) {
      bool meet = a->first_step <= b->last_step && b->first_step <= a->last_step;
      if (meet && larger(a->offset, b->offset) <
                      smaller(a->offset + a->size_bytes, b->offset + b->size_bytes)) {
        fail_msg("buffers %d and %d overlap", i, (int)(b - buffers.items));
      }
    }
  }
  return (double)total_bytes /
         (double)larger(1, peak_live_bytes(memory, buffers.items, buffers.count));
}

static void assert_tight(arena *memory, placements buffers, const char *pattern) {
  double ratio = plan_and_check(memory, buffers, 300);
  if (ratio > 1.1) fail_msg("%s: %.3f times the peak", pattern, ratio);
}

static placements transformer(arena *memory, int layers, int64_t row_bytes) {
  placements buffers = {0};
  for (int at = 0; at < 7 * layers; at += 7) {
    PUSH(memory, buffers, {row_bytes, at, at + 4, 0});         /* the residual stream */
    PUSH(memory, buffers, {row_bytes, at + 1, at + 2, 0});     /* normalised */
    PUSH(memory, buffers, {3 * row_bytes, at + 2, at + 3, 0}); /* Q, K and V */
    PUSH(memory, buffers, {row_bytes, at + 3, at + 4, 0});     /* attended */
    PUSH(memory, buffers, {row_bytes, at + 4, at + 7, 0});
    PUSH(memory, buffers, {row_bytes, at + 5, at + 6, 0});
    PUSH(memory, buffers, {4 * row_bytes, at + 6, at + 7, 0});
  }
  return buffers;
}

/* Each step makes a buffer for the next; some are kept for up to `reach` steps more. */
static placements chain(arena *memory, uint64_t seed, int count, int reach) {
  placements buffers = {0};
  for (int at = 0; at < count; at++) {
    int64_t size_bytes = random_between(&seed, 1, 6) * 50000 << random_between(&seed, 0, 2);
    int kept = random_between(&seed, 0, 2) ? 0 : (int)random_between(&seed, 0, reach);
    PUSH(memory, buffers, {size_bytes, at, at + 1 + kept, 0});
  }
  return buffers;
}

/* Activations are kept for the backward pass, whose gradients are short-lived. */
static placements training(arena *memory, uint64_t seed, int layers) {
  placements buffers = {0};
  for (int at = 0; at < layers; at++) {
    int64_t size_bytes = random_between(&seed, 1, 64) * 1000;
    PUSH(memory, buffers, {size_bytes, at, 2 * layers - at, 0});
    PUSH(memory, buffers, {size_bytes, 2 * layers - at - 1, 2 * layers - at, 0});
  }
  return buffers;
}

static void plans_are_within_a_tenth_of_the_peak(arena *memory) {
  assert_tight(memory, transformer(memory, 12, 128 * 768 * INT64_C(4)), "transformer");
  assert_tight(memory, training(memory, 1, 150), "training");
  for (uint64_t seed = 0; seed < 50; seed++) {
    assert_tight(memory, chain(memory, seed, 120, 0), "plain chain");
    assert_tight(memory, chain(memory, seed, 120, 4), "residual blocks");
    assert_tight(memory, chain(memory, seed, 120, 15), "long skips");
    assert_true(plan_and_check(memory, chain(memory, seed, 120, 60), 120) < 1.15);
  }
}

static void live_buffers_never_overlap(arena *memory) {
  for (uint64_t round = 0, seed = 1; round < 300; round++) {
    placements buffers = {0};
    int steps = (int)random_between(&seed, 1, 70), count = round % 100 ? 60 : 2000;
    for (int i = 0; i < count; i++) {
      int first = (int)random_between(&seed, 0, steps - 1);
      int last = (int)random_between(&seed, first, steps - 1);
      PUSH(memory, buffers, {larger(0, random_between(&seed, -300, 3000)), first, last, 0});
    }
    assert_true(plan_and_check(memory, buffers, count) >= 1);
  }
}

static void a_hundred_thousand_buffers_are_planned(arena *memory) {
  assert_tight(memory, transformer(memory, 100000 / 7, 4096), "transformer");
  assert_tight(memory, training(memory, 2, 50000), "training");
  assert_tight(memory, chain(memory, 3, 100000, 5000), "very long skips");
}

static void sizes_that_overflow_are_absurd(arena *memory) {
  placement buffers[20];
  for (int i = 0; i < COUNT_OF(buffers); i++) buffers[i] = (placement){INT64_MAX - i, 0, i, 0};
  assert_int_equal(plan_memory(memory, buffers, COUNT_OF(buffers)), ABSURD_BYTES);
}

TEST_MAIN(TEST(plans_are_within_a_tenth_of_the_peak), TEST(live_buffers_never_overlap),
          TEST(a_hundred_thousand_buffers_are_planned), TEST(sizes_that_overflow_are_absurd))
