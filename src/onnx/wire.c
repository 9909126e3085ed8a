#include "onnx/wire.h"

#include <string.h>

static _Noreturn void raise_damaged(void) {
  raise_error(TN_ERROR_FILE, "not an ONNX model, or a damaged one");
}

static wire take(wire *from, uint64_t length) {
  if (length > from->length) {
    raise_error(TN_ERROR_FILE, "cut short or damaged: a field runs past the end of what holds it");
  }
  wire taken = {from->at, length};
  from->at += length;
  from->length -= length;
  return taken;
}

uint64_t wire_take_varint(wire *from) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint8_t byte = *take(from, 1).at;
    value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  raise_damaged();
}

static uint64_t content_length(wire *message, uint64_t type) {
  if (type == WIRE_BYTES) return wire_take_varint(message);
  if (type == WIRE_FIXED32 || type == WIRE_FIXED64) return type == WIRE_FIXED32 ? 4 : 8;
  if (type != WIRE_VARINT) raise_damaged();
  wire rest = *message;
  wire_take_varint(&rest);
  return message->length - rest.length;
}

bool wire_next(wire *message, wire_field *field) {
  if (message->length == 0) return false;
  uint64_t key = wire_take_varint(message);
  if (key >> 3 == 0) raise_damaged();
  uint64_t length = content_length(message, key & 7);
  *field = (wire_field){key >> 3, (wire_type)(key & 7), take(message, length)};
  return true;
}

int64_t wire_integer(wire_field field) {
  if (field.type != WIRE_VARINT) raise_damaged();
  return (int64_t)wire_take_varint(&field.content);
}

wire wire_bytes(wire_field field) {
  if (field.type != WIRE_BYTES) raise_damaged();
  return field.content;
}

const char *wire_string(wire_field field, arena *memory) {
  wire bytes = wire_bytes(field);
  return memcpy(NEW_ARRAY(memory, char, bytes.length + 1), bytes.at, bytes.length);
}

wire wire_repeated(wire_field field, wire_type element) {
  size_t unit_bytes = element == WIRE_VARINT ? 1 : element == WIRE_FIXED32 ? 4 : 8;
  bool is_typed_right = field.type == element || field.type == WIRE_BYTES;
  if (!is_typed_right || field.content.length % unit_bytes != 0) raise_damaged();
  return field.content;
}
