/* Statuses and element types, which every other part of the API speaks in. */
#ifndef TENTER_TYPES_H
#define TENTER_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TN_API __attribute__((visibility("default")))

/* Values are fixed for good; later releases only add to them. */
typedef enum tn_status {
  TN_OK = 0,
  TN_ERROR_ARGUMENT = 1,    /* a wrong name, shape, type, index or option value */
  TN_ERROR_FILE = 2,        /* a file is missing, unreadable or damaged */
  TN_ERROR_UNSUPPORTED = 3, /* valid, but beyond what Tenter does or past a stated limit */
  TN_ERROR_MEMORY = 4,      /* host or device memory ran out */
  TN_ERROR_COMPILER = 5,    /* the C compiler or NVRTC is missing or failed */
  TN_ERROR_DEVICE = 6,      /* the device or its driver is missing or failed */
  TN_ERROR_CANCELLED = 7,
  TN_ERROR_INTERNAL = 8,      /* a bug in Tenter */
  TN_STOPPED = 9,             /* short of the results, as a debugging option asked */
  TN_ERROR_VERIFICATION = 10, /* a check that an option asked for found a wrong value */
} tn_status;

/* Values are fixed for good; later releases only add to them. A bool is one byte, 0 or 1. */
typedef enum tn_dtype {
  TN_BOOL = 0,
  TN_I8 = 1,
  TN_I16 = 2,
  TN_I32 = 3,
  TN_I64 = 4,
  TN_U8 = 5,
  TN_U16 = 6,
  TN_U32 = 7,
  TN_U64 = 8,
  TN_F16 = 9,
  TN_BF16 = 10,
  TN_F32 = 11,
  TN_F64 = 12,
} tn_dtype;

/* A view of some bytes, which may hold zeros. Text is UTF-8, and a zero follows what Tenter gives.
 */
typedef struct tn_text {
  const char *bytes;
  size_t size_bytes;
} tn_text;

/* "f32", "i64"...; NULL for a value that is no dtype. */
TN_API const char *tn_dtype_name(tn_dtype dtype);

/* Bytes per element; 0 for a value that is no dtype. */
TN_API size_t tn_dtype_size(tn_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
