/* A file is "GGUF", a version, the counts of tensors and of values, the values with their keys, the
 * tensors' names, shapes, encodings and offsets, padding, and their data. All is little-endian, and
 * a string or an array starts with its length in eight bytes. */
#include "formats/gguf.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/integer.h"

enum { MOST_ENTRIES = 1 << 16, LONGEST_NAME_BYTES = 1 << 10, DEFAULT_ALIGNMENT = 32 };
enum { TYPE_STRING = 8, TYPE_ARRAY = 9, TYPE_COUNT = 13 };

static const tn_dtype number_types[TYPE_COUNT] = {
    TN_U8, TN_I8, TN_U16, TN_I16, TN_U32, TN_I32, TN_F32, TN_U8, [10] = TN_U64, TN_I64, TN_F64};

typedef struct value {
  bool is_array;
  gguf_items items;
} value;

block_format block_format_of(encoding kind) {
  static const block_format formats[] = {
#define X(name, number, elements, bytes) [number] = {elements, bytes},
      GGUF_ENCODINGS(X)
#undef X
  };
  return (unsigned)kind < COUNT_OF(formats) ? formats[kind] : (block_format){0};
}

bool is_gguf(tn_text content) {
  return content.size_bytes >= 4 && memcmp(content.bytes, "GGUF", 4) == 0;
}

/* ---- The header */

typedef struct reader {
  gguf *file;
  tn_text rest;
} reader;

static const char *take(reader *in, uint64_t count, size_t item_bytes) {
  if (count > in->rest.size_bytes / item_bytes) {
    raise_error(TN_ERROR_FILE, "the file is cut short, within its header");
  }
  const char *start = in->rest.bytes;
  in->rest = (tn_text){start + count * item_bytes, in->rest.size_bytes - count * item_bytes};
  return start;
}

static uint64_t take_integer(reader *in, size_t size_bytes) {
  uint64_t integer = 0;
  memcpy(&integer, take(in, 1, size_bytes), size_bytes);
  return integer;
}

static uint64_t take_count(reader *in, const char *what, int most) {
  uint64_t count = take_integer(in, 8);
  if (count <= (uint64_t)most) return count;
  raise_error(TN_ERROR_UNSUPPORTED, "it has %" PRIu64 " %s, and may have %d", count, what, most);
}

static const char *as_string(arena *memory, tn_text content) {
  return memcpy(NEW_ARRAY(memory, char, content.size_bytes + 1), content.bytes, content.size_bytes);
}

static const char *take_name(reader *in) {
  uint64_t length = take_count(in, "bytes in one name", LONGEST_NAME_BYTES);
  return as_string(in->file->memory, (tn_text){take(in, length, 1), length});
}

static void read_value(reader *in) {
  arena *memory = in->file->memory;
  value *made = NEW(memory, value);
  const char *key = take_name(in);
  uint32_t type = (uint32_t)take_integer(in, 4);
  made->is_array = type == TYPE_ARRAY;
  if (made->is_array) type = (uint32_t)take_integer(in, 4);
  uint64_t count = made->is_array ? take_integer(in, 8) : 1;
  if (type >= TYPE_COUNT || type == TYPE_ARRAY) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s is %s", quoted_string(memory, key),
                type == TYPE_ARRAY ? "an array of arrays" : "of an unknown type");
  }
  made->items = (gguf_items){key, type, (int64_t)count, in->rest.bytes};
  if (type != TYPE_STRING) take(in, count, (size_t)dtype_bytes(number_types[type]));
  for (uint64_t n = 0; type == TYPE_STRING && n < count; n++) take(in, take_integer(in, 8), 1);
  *table_place(&in->file->values, key, strlen(key)) = made;
}

/* ---- Tensors */

static _Noreturn void refuse_encoding(const char *tensor, uint64_t number) {
  static const char *const names[] = {
      [9] = "Q8_1", "Q2_K",   "Q3_K",  [15] = "Q8_K", "IQ2_XXS",      "IQ2_XS", "IQ3_XXS",
      "IQ1_S",      "IQ4_NL", "IQ3_S", "IQ2_S",       "IQ4_XS",       "I8",     "I16",
      "I32",        "I64",    "F64",   "IQ1_M",       [34] = "TQ1_0", "TQ2_0",  [39] = "MXFP4"};
#define X(name, number, elements, bytes) " " #name
  static const char known[] = GGUF_ENCODINGS(X);
#undef X
  const char *name = number < COUNT_OF(names) && names[number] ? names[number] : "unknown";
  raise_error(TN_ERROR_UNSUPPORTED,
              "tensor %s has the quantisation %s (type %" PRIu64 "); Tenter reads%s", tensor, name,
              number, known);
}

typedef struct extent {
  uint64_t offset, size_bytes;
} extent;

static extent read_tensor(reader *in) {
  gguf_tensor made = {.name = take_name(in)};
  const char *name = quoted_string(in->file->memory, made.name);
  uint64_t rank = take_integer(in, 4);
  if (rank < 1 || rank > GGUF_MOST_AXES) {
    raise_error(TN_ERROR_FILE, "tensor %s has %" PRIu64 " axes", name, rank);
  }
  made.rank = (int)rank;
  int64_t count = 1;
  for (int axis = made.rank - 1; axis >= 0; axis--) {
    made.shape[axis] = (int64_t)take_integer(in, 8);
    if (made.shape[axis] < 0 || __builtin_mul_overflow(count, made.shape[axis], &count) ||
        count > INT64_MAX / 4) {
      raise_error(TN_ERROR_FILE, "the size of tensor %s does not fit in 64 bits", name);
    }
  }
  uint64_t number = take_integer(in, 4);
  made.kind = (encoding)smaller((int64_t)number, INT8_MAX);
  block_format block = block_format_of(made.kind);
  if (!block.elements) refuse_encoding(name, number);
  if (made.shape[made.rank - 1] % block.elements != 0) {
    raise_error(TN_ERROR_FILE, "the rows of tensor %s are not whole blocks of %" PRId64, name,
                block.elements);
  }
  PUSH(in->file->memory, in->file->tensors, made);
  return (extent){take_integer(in, 8), (uint64_t)(count / block.elements * block.size_bytes)};
}

static void read_tensors(reader *in, tn_text content, uint64_t count) {
  gguf *file = in->file;
  extent *extents = NEW_ARRAY(file->memory, extent, count);
  for (uint64_t n = 0; n < count; n++) extents[n] = read_tensor(in);
  double alignment = gguf_number(file, "general.alignment", DEFAULT_ALIGNMENT);
  if (!(alignment >= 1 && alignment <= INT32_MAX)) {
    raise_error(TN_ERROR_FILE, "its alignment is %s", real_string(file->memory, "%g", alignment));
  }
  uint64_t start = (uint64_t)round_up(in->rest.bytes - content.bytes, (int64_t)alignment);
  uint64_t room = content.size_bytes - start, total_bytes = 0;
  for (uint64_t n = 0; n < count; n++) {
    gguf_tensor *tensor = &file->tensors.items[n];
    if (start > content.size_bytes || extents[n].offset > room ||
        extents[n].size_bytes > room - extents[n].offset) {
      raise_error(TN_ERROR_FILE, "the file is cut short, before the end of tensor %s",
                  quoted_string(file->memory, tensor->name));
    }
    total_bytes += extents[n].size_bytes;
    if (total_bytes > room) raise_error(TN_ERROR_FILE, "its tensors overlap");
    tensor->bytes = content.bytes + start + extents[n].offset;
  }
}

const gguf *gguf_parse(arena *memory, tn_text content, bool skips_tensors) {
  if (!is_gguf(content)) raise_error(TN_ERROR_FILE, "this is not a GGUF file");
  reader in = {NEW(memory, gguf), content};
  *in.file = (gguf){memory, .values = {.memory = memory}};
  take(&in, 1, 4);
  uint64_t version = take_integer(&in, 4);
  if (version != 2 && version != 3) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "its version is %" PRIu64 "; Tenter reads little-endian GGUF of versions 2 and 3",
                version);
  }
  uint64_t tensor_count = take_count(&in, "tensors", MOST_ENTRIES);
  for (uint64_t left = take_count(&in, "keys", MOST_ENTRIES); left > 0; left--) read_value(&in);
  if (!skips_tensors) read_tensors(&in, content, tensor_count);
  return in.file;
}

/* ---- Values */

static gguf_items find_items(const gguf *file, const char *key, bool is_array) {
  const value *found = table_find(&file->values, key, strlen(key));
  if (!found) return (gguf_items){.key = key};
  if (found->is_array == is_array) return found->items;
  raise_error(TN_ERROR_FILE, "%s should %sbe an array", key, is_array ? "" : "not ");
}

static void count_item(gguf_items *items, bool is_string) {
  if (items->count-- <= 0) raise_error(TN_ERROR_FILE, "%s has too few items", items->key);
  if ((items->type == TYPE_STRING) == is_string) return;
  raise_error(TN_ERROR_FILE, "%s should hold %s", items->key, is_string ? "text" : "a number");
}

gguf_items gguf_array(const gguf *file, const char *key) {
  return find_items(file, key, true);
}

double gguf_next_number(gguf_items *items) {
  count_item(items, false);
  tn_dtype dtype = number_types[items->type];
  scalar number = scalar_load(dtype, items->next, 0);
  items->next += dtype_bytes(dtype);
  return scalar_as_real(dtype, number);
}

tn_text gguf_next_string(gguf_items *items) {
  count_item(items, true);
  uint64_t length = 0;
  memcpy(&length, items->next, sizeof length);
  items->next += sizeof length + length;
  return (tn_text){items->next - length, length};
}

double gguf_number(const gguf *file, const char *key, double fallback) {
  gguf_items one = find_items(file, key, false);
  return one.count ? gguf_next_number(&one) : fallback;
}

const char *gguf_string(const gguf *file, const char *key, const char *fallback) {
  gguf_items one = find_items(file, key, false);
  return one.count ? as_string(file->memory, gguf_next_string(&one)) : fallback;
}
