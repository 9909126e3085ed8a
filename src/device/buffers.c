/* Buffers, and copies between them. */
#include <inttypes.h>

#include "device/device.h"
#include "eval/tensor.h"

int64_t buffer_bytes(const tn_buffer *of) {
  return saturating_multiply(of->count, dtype_bytes(of->dtype));
}

static bool spans_overlap(const char *a, int64_t a_bytes, const char *b, int64_t b_bytes) {
  return (uintptr_t)a < (uintptr_t)b + (uintptr_t)b_bytes &&
         (uintptr_t)b < (uintptr_t)a + (uintptr_t)a_bytes;
}

bool buffers_overlap(const tn_buffer *a, const tn_buffer *b) {
  return a->block == b->block &&
         spans_overlap(a->address, buffer_bytes(a), b->address, buffer_bytes(b));
}

/* ---- Life */

typedef struct buffer_request {
  tn_buffer draft;
  tn_memory where;
  const tn_buffer *whole; /* of a view */
  int64_t offset_bytes;
  tn_buffer **result;
} buffer_request;

typedef struct allocation_request {
  tn_device *device;
  memory_kind kind;
  int64_t size_bytes;
  const char *purpose;
  allocation *made;
} allocation_request;

static void allocate(void *state) {
  const allocation_request *job = state;
  job->made->address = device_allocate(job->made->self.memory, job->device->opened, job->kind,
                                       job->size_bytes, job->purpose);
}

static void fill_allocation(void *object, void *state) {
  allocation_request *job = state;
  job->made = object;
  device_perform(job->device->opened, allocate, job);
}

static void create_allocation(void *state) {
  allocation_request *job = state;
  handle_create(&job->device->allocations, sizeof(allocation), fill_allocation, job);
}

/* Memory that has been freed, but that queued work still holds, is worth waiting for. */
allocation *allocation_create(tn_device *on, memory_kind kind, int64_t size_bytes,
                              const char *purpose) {
  allocation_request job = {on, kind, size_bytes, purpose, NULL};
  failure caught;
  if (attempt(create_allocation, &job, &caught) == TN_OK) return job.made;
  if (caught.status != TN_ERROR_MEMORY || ring_is_empty(&on->retired)) raise_again(&caught);
  device_synchronize(on);
  create_allocation(&job);
  return job.made;
}

static void fill_buffer(void *object, void *state) {
  tn_buffer *made = object;
  handle self = made->self;
  *made = *(const tn_buffer *)state;
  made->self = self;
  made->block->buffer_count++;
}

static void place_view(tn_buffer *view, const tn_buffer *whole, int64_t offset_bytes) {
  if (offset_bytes < 0 || saturating_add(offset_bytes, buffer_bytes(view)) > buffer_bytes(whole)) {
    raise_error(TN_ERROR_ARGUMENT,
                "%" PRId64 " bytes from %" PRId64 " on do not lie within a buffer of %" PRId64,
                buffer_bytes(view), offset_bytes, buffer_bytes(whole));
  }
  view->block = whole->block;
  view->is_pinned = whole->is_pinned;
  view->address = whole->address + offset_bytes;
  if ((uintptr_t)view->address % tn_dtype_size(view->dtype)) {
    raise_error(TN_ERROR_ARGUMENT, "an offset of %" PRId64 " bytes is not on a boundary of %s",
                offset_bytes, tn_dtype_name(view->dtype));
  }
}

static void create_buffer(arena *scratch, void *state) {
  (void)scratch;
  buffer_request *request = state;
  tn_buffer *draft = &request->draft;
  require_argument(request->result, "buffer");
  require_dtype(draft->dtype);
  if (draft->count < 0) raise_error(TN_ERROR_ARGUMENT, "the count is %" PRId64, draft->count);
  if (request->whole) {
    place_view(draft, request->whole, request->offset_bytes);
  } else if (request->where == TN_MEMORY_DEVICE || request->where == TN_MEMORY_PINNED) {
    draft->is_pinned = request->where == TN_MEMORY_PINNED;
    draft->block = allocation_create(draft->device, draft->is_pinned ? MEMORY_HOST : MEMORY_DEVICE,
                                     buffer_bytes(draft), "the buffer's elements");
    draft->address = draft->block->address;
  } else {
    raise_error(TN_ERROR_ARGUMENT, "%d is no kind of memory", (int)request->where);
  }
  *request->result = handle_create(&draft->device->others, sizeof *draft, fill_buffer, draft);
}

tn_status tn_buffer_create(tn_device *device, tn_dtype dtype, int64_t count, tn_memory where,
                           tn_buffer **buffer) {
  if (buffer) *buffer = NULL;
  buffer_request request = {
      {.device = device, .dtype = dtype, .count = count}, where, .result = buffer};
  return device_enter(device, "buffer", create_buffer, &request);
}

tn_status tn_buffer_view(tn_buffer *whole, int64_t offset_bytes, tn_dtype dtype, int64_t count,
                         tn_buffer **buffer) {
  if (buffer) *buffer = NULL;
  if (!whole) return TN_ERROR_ARGUMENT;
  buffer_request request = {{.device = whole->device, .dtype = dtype, .count = count},
                            .whole = whole,
                            .offset_bytes = offset_bytes,
                            .result = buffer};
  return device_enter(whole->device, "view", create_buffer, &request);
}

void tn_buffer_free(tn_buffer *buffer) {
  if (!buffer) return;
  if (--buffer->block->buffer_count == 0) device_retire(buffer->device, &buffer->block->self);
  handle_destroy(&buffer->self);
}

tn_dtype tn_buffer_dtype(const tn_buffer *buffer) {
  return buffer ? buffer->dtype : TN_BOOL;
}

int64_t tn_buffer_count(const tn_buffer *buffer) {
  return buffer ? buffer->count : 0;
}

void *tn_buffer_data(const tn_buffer *buffer) {
  return buffer && buffer->is_pinned ? buffer->address : NULL;
}

/* ---- Copies that the caller waits for */

command copy_command(arena *memory, copy_request request) {
  argument ends[] = {{request.to}, {(void *)request.from}};
  return (command){COMMAND_COPY, -1, arena_copy(memory, ends, sizeof ends), COUNT_OF(ends),
                   .span = {request.size_bytes, request.to_host, request.from_host}};
}

typedef struct host_copy {
  tn_buffer *buffer;
  const void *elements;
  copy_request request;
  batch work;
} host_copy;

static void run_copy(void *state) {
  host_copy *job = state;
  const tn_device *on = job->buffer->device;
  on->opened->driver->run(on->queue, &job->work, NULL);
}

static void copy_and_wait(arena *scratch, void *state) {
  host_copy *job = state;
  tn_device *on = job->buffer->device;
  if (job->request.size_bytes != buffer_bytes(job->buffer)) {
    raise_error(TN_ERROR_ARGUMENT, "the buffer has %" PRId64 " bytes, not %" PRId64,
                buffer_bytes(job->buffer), job->request.size_bytes);
  }
  if (job->request.size_bytes) require_argument(job->elements, "elements");
  device_synchronize(on);
  job->work.memory = scratch;
  if (job->request.size_bytes)
    PUSH(scratch, job->work.commands, copy_command(scratch, job->request));
  device_perform(on->opened, run_copy, job);
}

tn_status tn_buffer_write(tn_buffer *buffer, const void *elements, size_t size_bytes) {
  if (!buffer) return TN_ERROR_ARGUMENT;
  host_copy job = {
      buffer, elements,
      .request = {buffer->address, elements, (int64_t)size_bytes, buffer->is_pinned, true}};
  return device_enter(buffer->device, "write", copy_and_wait, &job);
}

tn_status tn_buffer_read(tn_buffer *buffer, void *elements, size_t size_bytes) {
  if (!buffer) return TN_ERROR_ARGUMENT;
  host_copy job = {
      buffer, elements,
      .request = {elements, buffer->address, (int64_t)size_bytes, true, buffer->is_pinned}};
  return device_enter(buffer->device, "read", copy_and_wait, &job);
}

/* ---- Copies on a stream */

typedef struct queued_copy {
  tn_stream *stream;
  const tn_buffer *to, *from;
  const tn_rows *rows; /* NULL for the whole */
} queued_copy;

/* The bytes from the first row's start to the last one's end. */
static int64_t check_rows(const tn_buffer *in, const char *role, tn_rows rows, int64_t stride) {
  int64_t end = saturating_add(saturating_multiply(rows.count - 1, stride), rows.width);
  if (stride >= 0 && end <= in->count) return end * dtype_bytes(in->dtype);
  raise_error(TN_ERROR_ARGUMENT,
              "%" PRId64 " rows of %" PRId64 ", %" PRId64 " apart, do not lie within the %" PRId64
              " elements of `%s`",
              rows.count, rows.width, stride, in->count, role);
}

static tn_rows rows_of(const queued_copy *job) {
  const tn_buffer *to = job->to, *from = job->from;
  require_argument(to, "to");
  require_argument(from, "from");
  require_same_device(stream_device(job->stream), to->device, "`to`");
  require_same_device(to->device, from->device, "`from`");
  if (to->dtype != from->dtype || (!job->rows && to->count != from->count)) {
    raise_error(TN_ERROR_ARGUMENT, "`to` is %s[%" PRId64 "], but `from` is %s[%" PRId64 "]",
                tn_dtype_name(to->dtype), to->count, tn_dtype_name(from->dtype), from->count);
  }
  tn_rows rows = job->rows ? *job->rows : (tn_rows){1, to->count, 0, 0};
  if (rows.count < 0 || rows.width < 0 || (rows.count > 1 && rows.to_stride < rows.width)) {
    raise_error(TN_ERROR_ARGUMENT, "the rows have a negative count or width, or overlap in `to`");
  }
  return rows;
}

static void queue_copy(arena *scratch, void *state) {
  const queued_copy *job = state;
  const tn_buffer *to = job->to, *from = job->from;
  tn_rows rows = rows_of(job);
  if (rows.count == 0 || rows.width == 0) return;
  int64_t to_bytes = check_rows(to, "to", rows, rows.to_stride);
  int64_t from_bytes = check_rows(from, "from", rows, rows.from_stride);
  if (to->block == from->block && spans_overlap(to->address, to_bytes, from->address, from_bytes)) {
    raise_error(TN_ERROR_ARGUMENT, "`to` and `from` overlap");
  }
  if (rows.to_stride == rows.width && rows.from_stride == rows.width)
    rows = (tn_rows){1, rows.count * rows.width, 0, 0};
  int64_t bytes = dtype_bytes(to->dtype);
  LIST(command) copies = {0};
  for (int64_t row = 0; row < rows.count; row++) {
    copy_request one = {to->address + row * rows.to_stride * bytes,
                        from->address + row * rows.from_stride * bytes, rows.width * bytes,
                        to->is_pinned, from->is_pinned};
    PUSH(scratch, copies, copy_command(scratch, one));
  }
  stream_submit(job->stream, copies.items, copies.count);
}

tn_status tn_stream_copy(tn_stream *stream, tn_buffer *to, tn_buffer *from) {
  return device_enter(stream_device(stream), "copy", queue_copy,
                      &(queued_copy){stream, to, from, NULL});
}

tn_status tn_stream_copy_rows(tn_stream *stream, tn_buffer *to, tn_buffer *from, tn_rows rows) {
  return device_enter(stream_device(stream), "copy", queue_copy,
                      &(queued_copy){stream, to, from, &rows});
}
