/* Protocol Buffers' wire format, read in place. Bytes that break it raise TN_ERROR_FILE. */
#ifndef TENTER_ONNX_WIRE_H
#define TENTER_ONNX_WIRE_H

#include "base/arena.h"

/* What is left to read of a message, a string or a packed array. */
typedef struct wire {
  const uint8_t *at;
  size_t length;
} wire;

typedef enum wire_type {
  WIRE_VARINT = 0,
  WIRE_FIXED64 = 1,
  WIRE_BYTES = 2,
  WIRE_FIXED32 = 5
} wire_type;

typedef struct wire_field {
  uint64_t number;
  wire_type type;
  wire content; /* a lone number is the same bytes as a packed array of one */
} wire_field;

/* Takes the next field off a message. Returns false at the end. */
bool wire_next(wire *message, wire_field *field);

uint64_t wire_take_varint(wire *from);

/* These check the field's type. */
int64_t wire_integer(wire_field field);
wire wire_bytes(wire_field field);
const char *wire_string(wire_field field, arena *memory);

/* The part of a repeated field, packed or not, that holds whole elements of type `element`. */
wire wire_repeated(wire_field field, wire_type element);

#endif
