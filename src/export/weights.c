#include "export/weights.h"

#include <inttypes.h>
#include <string.h>

#include "export/carried/types.h"
#include "formats/safetensors.h"
#include "runtime/program.h"

typedef struct stored {
  int64_t offset;
  int user;
} stored;

weight_store weight_store_create(arena *memory) {
  return (weight_store){memory, .entries = {.memory = memory}, .by_address = {.memory = memory},
                        .by_content = {.memory = memory}};
}

int64_t constant_bytes(const node *of) {
  return node_element_count(of)->constant * dtype_bytes(of->dtype);
}

const char *digest_string(arena *memory, digest of) {
  return format_string(memory, "%016" PRIx64 "%016" PRIx64, of.high, of.low);
}

static void add_entry(weight_store *store, const char *name, tn_dtype dtype, const char *dims,
                      file_piece piece) {
  int64_t start = store->size_bytes;
  store->size_bytes += (int64_t)piece.size_bytes;
  text_print(&store->entries,
             ",\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRId64 ",%" PRId64 "]}",
             name, safetensors_type_name(store->memory, dtype), dims, start, store->size_bytes);
  PUSH(store->memory, store->pieces, piece);
}

/* The format allows no gaps, so padding is a tensor too. */
int64_t store_array(weight_store *store, const char *name, const node *like, const void *bytes) {
  static const char zeros[SLOT_ALIGNMENT];
  arena *memory = store->memory;
  int64_t offset = store->size_bytes;
  add_entry(store, name, like->dtype, shape_string(memory, like->shape),
            (file_piece){bytes, (size_t)constant_bytes(like)});
  int gap = (int)(round_up(store->size_bytes, SLOT_ALIGNMENT) - store->size_bytes);
  if (gap > 0) {
    add_entry(store, format_string(memory, "%s.padding", name), TN_U8,
              format_string(memory, "[%d]", gap), (file_piece){zeros, (size_t)gap});
  }
  return offset;
}

int64_t store_once(weight_store *store, int user, const node *like, const void *bytes) {
  file_piece piece = {bytes, (size_t)constant_bytes(like)};
  const void **known = table_place(&store->by_address, &piece, sizeof piece);
  if (!*known) {
    digest content = digest_add((digest){0}, bytes, piece.size_bytes);
    const void **twin = table_place(&store->by_content, &content, sizeof content);
    if (!*twin || ((const stored *)*twin)->user == user) {
      const char *name = format_string(store->memory, "weight_%zu", store->by_address.count - 1);
      stored added = {store_array(store, name, like, bytes), user};
      *twin = arena_copy(store->memory, &added, sizeof added);
    }
    *known = *twin;
  }
  return ((const stored *)*known)->offset;
}

int64_t stored_offset(const weight_store *store, const void *bytes, int64_t size_bytes) {
  file_piece piece = {bytes, (size_t)size_bytes};
  const stored *found = table_find(&store->by_address, &piece, sizeof piece);
  ENSURE(found);
  return found->offset;
}

new_file weights_file(const weight_store *store, const char *name, const char *targets,
                      const char *layout) {
  uint64_t length = 0;
  text header = {.memory = store->memory};
  text_print(&header,
             "%*s{\"__metadata__\":{\"origin\":\"" EXPORT_MARK
             "\",\"tenter_export\":\"%d\","
             "\"layout\":\"%s\",\"target\":\"%s\"}%s}",
             (int)sizeof length, "", TNX_FORMAT, layout, targets, text_string(&store->entries));
  while (header.length % SLOT_ALIGNMENT) text_append(&header, " ");
  length = header.length - sizeof length;
  memcpy(header.bytes, &length, sizeof length);
  piece_list pieces = {0};
  PUSH(store->memory, pieces, (file_piece){header.bytes, header.length});
  FOR_EACH (next, store->pieces) PUSH(store->memory, pieces, *next);
  return (new_file){name, pieces.items, pieces.count};
}
