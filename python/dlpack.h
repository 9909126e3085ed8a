/* The layout that DLPack 1 gives its structs. They are declared here so that building needs no
 * package for them; distributions still carry a header from before the versioned form. */
#ifndef TENTER_PYTHON_DLPACK_H
#define TENTER_PYTHON_DLPACK_H

#include "tenter/types.h"

enum { DLPACK_MAJOR = 1 };
enum { DLPACK_CPU = 1, DLPACK_CUDA = 2, DLPACK_PINNED = 3 };
enum { DLPACK_INT = 0, DLPACK_UINT = 1, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6 };
enum { DLPACK_READ_ONLY = 1, DLPACK_IS_COPY = 2 };

/* A consumer takes over a capsule's tensor by renaming the capsule. */
#define DLPACK_CAPSULE "dltensor_versioned"
#define DLPACK_OLD_CAPSULE "dltensor"
#define DLPACK_USED(name) "used_" name

typedef struct dlpack_tensor {
  void *data;
  int32_t device_kind, device_number;
  int32_t rank;
  uint8_t kind, bits;
  uint16_t lanes;
  int64_t *shape;
  int64_t *strides; /* in elements; NULL means row-major */
  uint64_t offset_bytes;
} dlpack_tensor;

typedef struct dlpack_managed {
  uint32_t major, minor;
  void *owner;
  void (*deleter)(struct dlpack_managed *self);
  uint64_t flags;
  dlpack_tensor tensor;
} dlpack_managed;

typedef struct dlpack_old_managed {
  dlpack_tensor tensor;
  void *owner;
  void (*deleter)(struct dlpack_old_managed *self);
} dlpack_old_managed;

/* What a library's tensor type offers to C code. Functions return 0, or set an exception. */
#define DLPACK_EXCHANGE_CAPSULE "dlpack_exchange_api"
typedef struct dlpack_exchange {
  uint32_t major, minor;
  const void *older, *allocate, *export_managed, *import_managed;
  int (*describe)(void *object, dlpack_tensor *borrowed); /* may be NULL */
  int (*current_stream)(int32_t device_kind, int32_t device_number, void **stream);
} dlpack_exchange;

static inline uint8_t dlpack_kind_of(tn_dtype dtype) {
  if (dtype == TN_BOOL) return DLPACK_BOOL;
  if (dtype == TN_BF16) return DLPACK_BFLOAT;
  if (dtype <= TN_I64) return DLPACK_INT;
  return dtype <= TN_U64 ? DLPACK_UINT : DLPACK_FLOAT;
}

#endif
