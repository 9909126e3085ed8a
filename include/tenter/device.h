/* A device by hand: buffers, streams and events. See docs/kernels.md.
 *
 * A device belongs to its context: it is used by one thread at a time, leaves its messages there,
 * and is closed with it at the latest. All that is made on a device goes when that is closed, and
 * must not be touched afterwards. Anything may be freed while queued work still needs it. Only
 * freeing a stream and closing the device wait for that work. The context's interrupt callback can
 * end any other wait, with TN_ERROR_CANCELLED. */
#ifndef TENTER_DEVICE_H
#define TENTER_DEVICE_H

#include "tenter/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_device tn_device;
typedef struct tn_buffer tn_buffer;
typedef struct tn_stream tn_stream;
typedef struct tn_event tn_event;

/* ---- Devices */

/* Tenter owns these, and later releases may add fields. */
typedef struct tn_device_info {
  const char *driver;      /* as the option `device` spells it */
  const char *unavailable; /* why the driver has no device, or NULL; if set, the rest is empty */
  const char *name, *architecture;
  int64_t memory_bytes;
  int64_t shared_bytes; /* the most that a block may have */
  int processors;
  int warp_size;          /* 0 where a block is one thread */
  int vector_bytes;       /* 0 where arithmetic is scalar */
  int shares_host_memory; /* then kernels can take pinned buffers too */
  uint32_t scalar_dtypes; /* bit n is set if a kernel can take a scalar of tn_dtype n by value */
} tn_device_info;

/* Each device of each driver in turn; NULL past the last. They last as long as the context. */
TN_API const tn_device_info *tn_device_info_at(tn_context *context, int index);

/* Opens the device that the option `device` names, with the options as they are now. */
TN_API tn_status tn_device_open(tn_context *context, tn_device **device);
TN_API void tn_device_close(tn_device *device);

/* As it was opened, so with the options `arch` and `threads`. NULL on failure. */
TN_API const tn_device_info *tn_device_info_of(tn_device *device);

/* What any stream is given from now on starts after all that any has been given so far. The caller
 * does not wait. */
TN_API tn_status tn_device_barrier(tn_device *device);

/* ---- Buffers: elements of one dtype, in a row. A new one holds anything. */

/* Values are fixed for good. */
typedef enum tn_memory {
  TN_MEMORY_DEVICE = 0,
  TN_MEMORY_PINNED = 1, /* on the host, where the device can copy to and from it at full speed */
} tn_memory;

TN_API tn_status tn_buffer_create(tn_device *device, tn_dtype dtype, int64_t count, tn_memory where,
                                  tn_buffer **buffer);

/* A part of another buffer, whose memory it keeps alive. It must start on a whole element. */
TN_API tn_status tn_buffer_view(tn_buffer *whole, int64_t offset_bytes, tn_dtype dtype,
                                int64_t count, tn_buffer **buffer);
TN_API void tn_buffer_free(tn_buffer *buffer);

TN_API tn_dtype tn_buffer_dtype(const tn_buffer *buffer);
TN_API int64_t tn_buffer_count(const tn_buffer *buffer);

/* The elements of a pinned buffer; NULL for any other. */
TN_API void *tn_buffer_data(const tn_buffer *buffer);

/* These wait for every stream, and then for the copy. `size_bytes` must be the buffer's size. */
TN_API tn_status tn_buffer_write(tn_buffer *buffer, const void *elements, size_t size_bytes);
TN_API tn_status tn_buffer_read(tn_buffer *buffer, void *elements, size_t size_bytes);

/* ---- Streams. Each does its work in order, beside the caller and the other streams. If some work
 * fails, the next call that waits reports that, and the work in between is left out. */

TN_API tn_status tn_stream_create(tn_device *device, tn_stream **stream);
TN_API void tn_stream_free(tn_stream *stream);
TN_API tn_status tn_stream_synchronize(tn_stream *stream);

/* Between buffers of one dtype and count, in either memory, that do not overlap. */
TN_API tn_status tn_stream_copy(tn_stream *stream, tn_buffer *to, tn_buffer *from);

/* Rows of `width` elements, whose starts are a stride apart. Its layout is fixed for good. */
typedef struct tn_rows {
  int64_t count, width, to_stride, from_stride;
} tn_rows;
TN_API tn_status tn_stream_copy_rows(tn_stream *stream, tn_buffer *to, tn_buffer *from,
                                     tn_rows rows);

/* The callback is called on a thread of Tenter's, even after a failure, and must not call Tenter.
 */
typedef void tn_stream_callback(void *user);
TN_API tn_status tn_stream_call(tn_stream *stream, tn_stream_callback *callback, void *user);

/* ---- Events. An event is a fence: once it has passed, all that its stream did before it is done,
 * and can be seen by the host and by every stream. */

TN_API tn_status tn_event_record(tn_stream *stream, tn_event **event);
TN_API void tn_event_free(tn_event *event);

/* Holds the stream's later work back until the event has passed. The caller does not wait. */
TN_API tn_status tn_stream_wait(tn_stream *stream, tn_event *event);

TN_API int tn_event_has_passed(tn_event *event);

/* Waits. `seconds` may be NULL; else it is set to when the event passed, by the host's monotonic
 * clock. */
TN_API tn_status tn_event_synchronize(tn_event *event, double *seconds);

#ifdef __cplusplus
}
#endif

#endif
