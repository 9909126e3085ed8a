/* An export's weights: arrays laid end to end, each on a SLOT_ALIGNMENT boundary. */
#ifndef TENTER_EXPORT_WEIGHTS_H
#define TENTER_EXPORT_WEIGHTS_H

#include "export/publish.h"
#include "graph/graph.h"

typedef struct weight_store {
  arena *memory;
  piece_list pieces;
  text entries; /* as a safetensors header lists them */
  int64_t size_bytes;
  table by_address, by_content;
} weight_store;

weight_store weight_store_create(arena *memory);

/* Adds elements of the node's dtype and shape, which must outlive the store, and returns their
 * offset. `name` needs no escapes. */
int64_t store_array(weight_store *store, const char *name, const node *like, const void *bytes);

/* Likewise, unless these bytes are there already: at this address, or from another user. */
int64_t store_once(weight_store *store, int user, const node *like, const void *bytes);

/* The offset that store_once gave. */
int64_t stored_offset(const weight_store *store, const void *bytes, int64_t size_bytes);

/* As a safetensors file. Its first piece ends where the weights start. */
new_file weights_file(const weight_store *store, const char *name, const char *targets,
                      const char *layout);

/* Of a node with a constant shape. */
int64_t constant_bytes(const node *of);

/* 32 hexadecimal digits. */
const char *digest_string(arena *memory, digest of);

#endif
