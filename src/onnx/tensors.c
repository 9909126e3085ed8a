/* Tensors and their element types. Data stays where it lies, unless it is written as varints. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/narrow.h"

/* ---- Types */

static const struct {
  const char *missing_name; /* NULL if Tenter has the type */
  tn_dtype dtype;
} types[] = {
    [0] = {.missing_name = "undefined"},
    [1] = {.dtype = TN_F32},
    [2] = {.dtype = TN_U8},
    [3] = {.dtype = TN_I8},
    [4] = {.dtype = TN_U16},
    [5] = {.dtype = TN_I16},
    [6] = {.dtype = TN_I32},
    [7] = {.dtype = TN_I64},
    [8] = {.missing_name = "string"},
    [9] = {.dtype = TN_BOOL},
    [10] = {.dtype = TN_F16},
    [11] = {.dtype = TN_F64},
    [12] = {.dtype = TN_U32},
    [13] = {.dtype = TN_U64},
    [14] = {.missing_name = "complex64"},
    [15] = {.missing_name = "complex128"},
    [16] = {.dtype = TN_BF16},
    [27] = {.missing_name = "float6e2m3"},
    [28] = {.missing_name = "float6e3m2"},
};

bool onnx_find_dtype(int64_t type, tn_dtype *dtype) {
  if (type < 0 || type >= COUNT_OF(types) || types[type].missing_name) return false;
  if (narrow_find(type)) return false;
  *dtype = types[type].dtype;
  return true;
}

const char *onnx_type_name(int64_t type) {
  if (type < 0 || type >= COUNT_OF(types)) return "unknown";
  if (narrow_find(type)) return narrow_find(type)->name;
  return types[type].missing_name ? types[type].missing_name : tn_dtype_name(types[type].dtype);
}

/* ---- Arrays in repeated fields */

static size_t count_varints(wire packed) {
  size_t count = 0;
  for (size_t i = 0; i < packed.length; i++) count += packed.at[i] < 0x80;
  return count;
}

/* Returns the end of what it wrote. */
static uint8_t *decode_varints(wire packed, tn_dtype dtype, uint8_t *to) {
  for (; packed.length > 0; to += dtype_bytes(dtype)) {
    uint64_t bits = wire_take_varint(&packed);
    if (dtype == TN_BOOL) bits = bits != 0;
    memcpy(to, &bits, tn_dtype_size(dtype));
  }
  return to;
}

weight onnx_read_array(onnx_reader *reader, wire message, uint64_t number, tn_dtype dtype) {
  wire_type element = dtype == TN_F32 ? WIRE_FIXED32 : dtype == TN_F64 ? WIRE_FIXED64 : WIRE_VARINT;
  weight array = {.name = ""};
  wire part = {0};
  wire_field field;
  for (wire rest = message; wire_next(&rest, &field);) {
    if (field.number != number) continue;
    part = wire_repeated(field, element);
    array.size_bytes +=
        element == WIRE_VARINT ? count_varints(part) * tn_dtype_size(dtype) : part.length;
  }
  if (element != WIRE_VARINT && part.at && part.length == array.size_bytes) {
    array.bytes = part.at;
    array.is_mapped = reader->loading == WEIGHTS_MAPPED;
    return array;
  }
  uint8_t *to = NEW_ARRAY(reader->memory, uint8_t, array.size_bytes);
  array.bytes = to;
  while (wire_next(&message, &field)) {
    if (field.number != number) continue;
    if (element == WIRE_VARINT) {
      to = decode_varints(field.content, dtype, to);
    } else {
      to = (uint8_t *)memcpy(to, field.content.at, field.content.length) + field.content.length;
    }
  }
  return array;
}

/* ---- TensorProto */

enum {
  TENSOR_DIMS = 1,
  TENSOR_TYPE = 2,
  TENSOR_FLOATS = 4,
  TENSOR_INT32S = 5,
  TENSOR_INT64S = 7,
  TENSOR_NAME = 8,
  TENSOR_RAW_DATA = 9,
  TENSOR_DOUBLES = 10,
  TENSOR_UINT64S = 11,
  TENSOR_EXTERNAL_DATA = 13,
  TENSOR_LOCATION = 14,
};
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };

typedef struct tensor_header {
  const char *name;
  int64_t type;
  number_list dims;
  wire raw;
  bool is_external;
  const char *location, *offset, *length; /* NULL if not given */
} tensor_header;

static _Noreturn void refuse_tensor(onnx_reader *reader, const tensor_header *header,
                                    const char *fault) {
  raise_error(TN_ERROR_FILE, "tensor %s %s", quoted_string(reader->memory, header->name), fault);
}

static void read_external_entry(onnx_reader *reader, wire message, tensor_header *header) {
  const char *key = "";
  const char *value = "";
  for (wire_field field; wire_next(&message, &field);) {
    if (field.number == ENTRY_KEY) key = wire_string(field, reader->memory);
    if (field.number == ENTRY_VALUE) value = wire_string(field, reader->memory);
  }
  if (strcmp(key, "location") == 0) header->location = value;
  if (strcmp(key, "offset") == 0) header->offset = value;
  if (strcmp(key, "length") == 0) header->length = value;
}

static tensor_header read_header(onnx_reader *reader, wire message) {
  tensor_header header = {.name = ""};
  for (wire_field field; wire_next(&message, &field);) {
    switch (field.number) {
      case TENSOR_DIMS:
        for (wire dims = wire_repeated(field, WIRE_VARINT); dims.length > 0;) {
          PUSH(reader->memory, header.dims, (int64_t)wire_take_varint(&dims));
        }
        break;
      case TENSOR_TYPE: header.type = wire_integer(field); break;
      case TENSOR_NAME: header.name = wire_string(field, reader->memory); break;
      case TENSOR_RAW_DATA: header.raw = wire_bytes(field); break;
      case TENSOR_EXTERNAL_DATA: read_external_entry(reader, wire_bytes(field), &header); break;
      case TENSOR_LOCATION: header.is_external = wire_integer(field) == 1; break;
      default: break;
    }
  }
  return header;
}

static size_t declared_bytes(onnx_reader *reader, const tensor_header *header, tn_dtype dtype) {
  int64_t size_bytes = dtype_bytes(dtype);
  bool is_empty = false;
  FOR_EACH (dim, header->dims) {
    if (*dim < 0 || __builtin_mul_overflow(size_bytes, larger(*dim, 1), &size_bytes)) {
      refuse_tensor(reader, header, "has an impossible shape");
    }
    is_empty |= *dim == 0;
  }
  return is_empty ? 0 : (size_t)size_bytes;
}

static uint64_t read_decimal(onnx_reader *reader, const tensor_header *header, const char *digits) {
  char *end;
  errno = 0;
  uint64_t value = strtoull(digits, &end, 10);
  if (*digits < '0' || *digits > '9' || *end || errno) {
    refuse_tensor(reader, header, "has an external offset or length that is not a number");
  }
  return value;
}

static wire find_external_data(onnx_reader *reader, const tensor_header *header,
                               size_t size_bytes) {
  if (!header->location) refuse_tensor(reader, header, "is external, but names no file");
  wire file = onnx_read_data_file(reader, header->location);
  uint64_t offset = header->offset ? read_decimal(reader, header, header->offset) : 0;
  uint64_t length = header->length ? read_decimal(reader, header, header->length) : 0;
  if (length == 0) length = size_bytes;
  if (offset > file.length || length > file.length - offset) {
    raise_error(TN_ERROR_FILE,
                "external data file %s is cut short: it has %zu bytes, but tensor %s takes %" PRIu64
                " from offset %" PRIu64,
                quoted_string(reader->memory, header->location), file.length,
                quoted_string(reader->memory, header->name), length, offset);
  }
  return (wire){file.at + offset, length};
}

static uint64_t typed_field(tn_dtype dtype) {
  if (dtype == TN_F32) return TENSOR_FLOATS;
  if (dtype == TN_F64) return TENSOR_DOUBLES;
  if (dtype == TN_I64) return TENSOR_INT64S;
  return dtype == TN_U32 || dtype == TN_U64 ? TENSOR_UINT64S : TENSOR_INT32S;
}

const onnx_tensor *onnx_read_tensor(onnx_reader *reader, wire message) {
  tensor_header header = read_header(reader, message);
  onnx_tensor *tensor = NEW(reader->memory, onnx_tensor);
  tensor->data.name = header.name;
  const narrow_type *narrow = narrow_find(header.type);
  tensor->dtype = TN_U8;
  if (!narrow && !onnx_find_dtype(header.type, &tensor->dtype)) {
    onnx_note_missing_type(reader, onnx_type_name(header.type), "tensor", header.name);
    return tensor;
  }
  size_t size_bytes = declared_bytes(reader, &header, tensor->dtype);
  if (narrow) size_bytes = (size_t)ceil_divide((int64_t)size_bytes, 8 / narrow->bits);
  wire raw = header.is_external ? find_external_data(reader, &header, size_bytes) : header.raw;
  weight data = {.bytes = raw.at, .size_bytes = raw.length};
  data.is_mapped = reader->loading == WEIGHTS_MAPPED;
  if (raw.length == 0) {
    data = onnx_read_array(reader, message, typed_field(tensor->dtype), tensor->dtype);
  }
  if (data.size_bytes != size_bytes) {
    refuse_tensor(reader, &header,
                  format_string(reader->memory, "holds %zu bytes, but its shape and type need %zu",
                                data.size_bytes, size_bytes));
  }
  data.name = header.name;
  *tensor = (onnx_tensor){tensor->dtype, header.dims, data, narrow};
  reader->model->description.weight_bytes += size_bytes;
  return tensor;
}
