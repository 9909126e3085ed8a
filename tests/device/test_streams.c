/* Buffers, copies, streams and events. */
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/bench.h"

static tn_buffer *counting(const bench *on, int count) {
  int32_t *elements = NEW_ARRAY(on->memory, int32_t, count);
  for (int i = 0; i < count; i++) elements[i] = i;
  return buffer_of(on, TN_I32, count, elements);
}

static void devices_are_listed(arena *memory) {
  tn_context *context = open_context(memory);
  const tn_device_info *cpu = tn_device_info_at(context, 0);
  assert_string_equal(cpu->driver, "cpu");
  assert_true(!cpu->unavailable && cpu->processors > 0 && cpu->shares_host_memory);
  assert_true(cpu->scalar_dtypes >> TN_F32 & cpu->scalar_dtypes >> TN_I64 & 1);
  assert_string_equal(tn_device_info_at(context, 1)->driver, "cuda");
  assert_null(tn_device_info_at(context, 1000));
}

static void a_view_shares_and_outlives_its_buffer(arena *memory) {
  bench on = open_bench(memory);
  tn_buffer *whole = counting(&on, 8), *part = NULL, *bytes = NULL;
  succeeds(&on, tn_buffer_view(whole, 12, TN_I32, 2, &part));
  succeeds(&on, tn_buffer_write(part, (int32_t[]){-1, -2}, 8));
  assert_memory_equal(contents_of(&on, whole), ((int32_t[]){0, 1, 2, -1, -2, 5, 6, 7}), 32);
  is_refused(&on, tn_buffer_view(whole, 2, TN_I32, 1, &bytes), "not on a boundary of i32");
  is_refused(&on, tn_buffer_view(whole, 28, TN_I32, 2, &bytes), "do not lie within");
  is_refused(&on, tn_buffer_write(part, "", 1), "has 8 bytes, not 1");
  is_refused(&on, tn_buffer_create(on.device, TN_F64, INT64_MAX, TN_MEMORY_DEVICE, &bytes),
             "out of");
  tn_buffer_free(whole);
  succeeds(&on, tn_buffer_view(part, 4, TN_U8, 1, &bytes));
  assert_int_equal(*(uint8_t *)contents_of(&on, bytes), 254);
}

static void rows_are_copied_to_pinned_memory(arena *memory) {
  bench on = open_bench(memory);
  tn_buffer *from = counting(&on, 12), *middle = counting(&on, 12), *pinned = NULL;
  succeeds(&on, tn_buffer_create(on.device, TN_I32, 6, TN_MEMORY_PINNED, &pinned));
  assert_null(tn_buffer_data(from));
  succeeds(&on, tn_stream_copy_rows(on.stream, middle, from, (tn_rows){2, 1, 1, 11}));
  succeeds(&on, tn_stream_copy_rows(on.stream, pinned, middle, (tn_rows){3, 2, 2, 4}));
  succeeds(&on, tn_stream_synchronize(on.stream));
  assert_memory_equal(tn_buffer_data(pinned), ((int32_t[]){0, 11, 4, 5, 8, 9}), 24);
  is_refused(&on, tn_stream_copy_rows(on.stream, pinned, from, (tn_rows){3, 2, 2, 6}), "`from`");
  is_refused(&on, tn_stream_copy(on.stream, pinned, from), "`to` is i32[6], but `from` is i32[12]");
  is_refused(&on, tn_stream_copy(on.stream, from, from), "overlap");
}

static void wait_at(void *gate) {
  while (sem_wait(gate) != 0) continue;
}

/* The first stream is held at a gate, which the second overtakes until it is told to wait. */
static void check_ordering(arena *memory, bool by_barrier) {
  bench on = open_bench(memory);
  tn_buffer *a = counting(&on, 4), *b = buffer_of(&on, TN_I32, 4, (int32_t[4]){0});
  tn_buffer *c = buffer_of(&on, TN_I32, 4, (int32_t[4]){0}), *d = counting(&on, 4);
  tn_stream *other = NULL;
  tn_event *copied = NULL, *overtaken = NULL, *last = NULL;
  sem_t gate;
  sem_init(&gate, 0, 0);
  succeeds(&on, tn_stream_create(on.device, &other));
  succeeds(&on, tn_stream_call(on.stream, wait_at, &gate));
  succeeds(&on, tn_stream_copy(on.stream, b, a));
  succeeds(&on, tn_event_record(on.stream, &copied));
  succeeds(&on, tn_stream_copy(other, d, c));
  succeeds(&on, tn_event_record(other, &overtaken));
  succeeds(&on, by_barrier ? tn_device_barrier(on.device) : tn_stream_wait(other, copied));
  succeeds(&on, tn_stream_copy(other, c, b));
  succeeds(&on, tn_event_record(other, &last));
  double early = 0, late = 0;
  succeeds(&on, tn_event_synchronize(overtaken, &early));
  usleep(20000);
  bool was_held = !tn_event_has_passed(copied) && !tn_event_has_passed(last);
  tn_event_free(copied);
  sem_post(&gate);
  succeeds(&on, tn_event_synchronize(last, &late));
  assert_true(was_held && late > early);
  assert_memory_equal(contents_of(&on, c), ((int32_t[]){0, 1, 2, 3}), 16);
  assert_memory_equal(contents_of(&on, d), ((int32_t[4]){0}), 16);
  tn_stream_free(other);
  sem_destroy(&gate);
}

static void streams_overlap_until_an_event_orders_them(arena *memory) {
  check_ordering(memory, false);
}

static void a_barrier_orders_all_streams(arena *memory) {
  check_ordering(memory, true);
}

static void a_barrier_holds_a_stream_that_is_made_after_it(arena *memory) {
  bench on = open_bench(memory);
  tn_stream *late = NULL;
  tn_event *event = NULL;
  sem_t gate;
  sem_init(&gate, 0, 0);
  succeeds(&on, tn_stream_call(on.stream, wait_at, &gate));
  succeeds(&on, tn_device_barrier(on.device));
  succeeds(&on, tn_device_barrier(on.device));
  succeeds(&on, tn_stream_create(on.device, &late));
  succeeds(&on, tn_event_record(late, &event));
  usleep(20000);
  bool was_held = !tn_event_has_passed(event);
  sem_post(&gate);
  succeeds(&on, tn_event_synchronize(event, NULL));
  assert_true(was_held);
  sem_destroy(&gate);
}

static int give_up(void *unused) {
  (void)unused;
  return 1;
}

/* Each of these calls would never return if it waited for the stream that is held. */
static void freeing_and_launching_never_wait(arena *memory) {
  bench on = open_bench(memory);
  tn_kernel *kernel =
      kernel_of(&on, "f(x: i32[n]) -> y  t[i < n] = x[i] + 1  y[i < n] = t[n - 1 - i]", "");
  tn_buffer *x = counting(&on, 99), *y = counting(&on, 99);
  tn_library *library = NULL;
  const tn_entry *entry = NULL;
  sem_t gate;
  sem_init(&gate, 0, 0);
  succeeds(&on, tn_library_build(on.device, &kernel, 1, &library));
  succeeds(&on, tn_library_find(library, "f", &entry));
  succeeds(&on, tn_stream_call(on.stream, wait_at, &gate));
  for (int n = 1; n < 100; n += 98) {
    tn_argument given[] = {{"x", .buffer = x}, {"y", .buffer = y}, {"n", .integer = n}};
    succeeds(&on, tn_stream_launch(on.stream, entry, given, 3));
  }
  tn_buffer_free(x);
  tn_library_free(library);
  tn_set_interrupt(on.context, give_up, NULL);
  tn_status interrupted = tn_stream_synchronize(on.stream);
  tn_set_interrupt(on.context, NULL, NULL);
  sem_post(&gate);
  assert_int_equal(interrupted, TN_ERROR_CANCELLED);
  assert_int_equal(*(int32_t *)contents_of(&on, y), 99);
  sem_destroy(&gate);
}

/* Each stream in turn adds 1 to a buffer that is freed at once, while all of them share the device.
 */
static void many_streams_pass_work_around(arena *memory) {
  enum { STREAMS = 3, TURNS = 60, COUNT = 5000 };
  bench on = open_bench(memory);
  tn_kernel *kernel = kernel_of(&on, "f(x: i32[n]) -> y  y[i < n] = x[i] + 1", "auto(y)");
  tn_library *library = NULL;
  const tn_entry *entry = NULL;
  tn_stream *streams[STREAMS];
  tn_buffer *x = counting(&on, COUNT), *first = counting(&on, COUNT);
  succeeds(&on, tn_library_build(on.device, &kernel, 1, &library));
  succeeds(&on, tn_library_find(library, "f", &entry));
  for (int i = 0; i < STREAMS; i++) succeeds(&on, tn_stream_create(on.device, &streams[i]));
  for (int turn = 0; turn < TURNS; turn++) {
    tn_buffer *y = buffer_of(&on, TN_I32, COUNT, NULL),
              *aside = buffer_of(&on, TN_I32, COUNT, NULL);
    tn_event *done = NULL;
    tn_argument given[] = {{"x", .buffer = x}, {"y", .buffer = y}, {"n", .integer = COUNT}};
    succeeds(&on, tn_stream_launch(streams[turn % STREAMS], entry, given, 3));
    succeeds(&on, tn_event_record(streams[turn % STREAMS], &done));
    succeeds(&on, tn_stream_wait(streams[(turn + 1) % STREAMS], done));
    given[0].buffer = first;
    given[1].buffer = aside;
    succeeds(&on, tn_stream_launch(on.stream, entry, given, 3));
    tn_event_free(done);
    tn_buffer_free(aside);
    tn_buffer_free(x);
    x = y;
  }
  assert_int_equal(((int32_t *)contents_of(&on, x))[COUNT - 1], COUNT - 1 + TURNS);
}

static void devices_do_not_mix(arena *memory) {
  bench on = open_bench(memory), other = open_bench(memory);
  is_refused(&on, tn_stream_copy(on.stream, counting(&on, 1), counting(&other, 1)),
             "another device");
  assert_int_equal(tn_stream_synchronize(NULL), TN_ERROR_ARGUMENT);
}

static void a_forked_child_is_refused_and_does_not_hang(arena *memory) {
  bench on = open_bench(memory);
  pid_t child = fork();
  if (child == 0) _exit(tn_stream_synchronize(on.stream) != TN_ERROR_DEVICE);
  int status = -1;
  waitpid(child, &status, 0);
  assert_int_equal(status, 0);
}

TEST_MAIN(TEST(devices_are_listed), TEST(a_view_shares_and_outlives_its_buffer),
          TEST(rows_are_copied_to_pinned_memory), TEST(streams_overlap_until_an_event_orders_them),
          TEST(a_barrier_orders_all_streams), TEST(a_barrier_holds_a_stream_that_is_made_after_it),
          TEST(freeing_and_launching_never_wait), TEST(many_streams_pass_work_around),
          TEST(devices_do_not_mix), TEST(a_forked_child_is_refused_and_does_not_hang))
