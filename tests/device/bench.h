/* What the tests of the device API share. The device is the one that TENTER_DEVICE names. */
#ifndef TENTER_TESTS_DEVICE_BENCH_H
#define TENTER_TESTS_DEVICE_BENCH_H

#include <math.h>
#include <string.h>

#include "api/tensors.h"
#include "base/text.h"
#include "tenter/kernel.h"

typedef struct bench {
  arena *memory;
  tn_context *context;
  tn_device *device;
  tn_stream *stream;
  const tn_device_info *info;
  bool has_threads;
} bench;

static inline void succeeds(const bench *on, tn_status status) {
  if (status != TN_OK) fail_msg("%s", tn_error_message(on->context));
}

static inline void is_refused(const bench *on, tn_status status, const char *part) {
  assert_int_not_equal(status, TN_OK);
  assert_int_not_equal(status, TN_ERROR_INTERNAL);
  assert_contains(tn_error_message(on->context), part);
}

static inline bench open_bench(arena *memory) {
  bench made = {memory, .context = open_context(memory)};
  succeeds(&made, tn_set_option(made.context, "check_ir", "on"));
  succeeds(&made, tn_device_open(made.context, &made.device));
  succeeds(&made, tn_stream_create(made.device, &made.stream));
  made.info = tn_device_info_of(made.device);
  made.has_threads = made.info->warp_size > 0;
  return made;
}

static inline tn_buffer *buffer_of(const bench *on, tn_dtype dtype, int64_t count,
                                   const void *elements) {
  tn_buffer *made = NULL;
  succeeds(on, tn_buffer_create(on->device, dtype, count, TN_MEMORY_DEVICE, &made));
  if (elements) succeeds(on, tn_buffer_write(made, elements, (size_t)count * tn_dtype_size(dtype)));
  return made;
}

static inline void *contents_of(const bench *on, tn_buffer *buffer) {
  size_t size_bytes = (size_t)tn_buffer_count(buffer) * tn_dtype_size(tn_buffer_dtype(buffer));
  void *elements = arena_allocate(on->memory, 1, size_bytes);
  succeeds(on, tn_buffer_read(buffer, elements, size_bytes));
  return elements;
}

static inline tn_kernel *kernel_of(const bench *on, const char *definition, const char *schedule) {
  tn_kernel *made = NULL;
  succeeds(on, tn_kernel_define(on->context, definition, &made));
  succeeds(on, tn_kernel_schedule(made, schedule));
  return made;
}

#endif
