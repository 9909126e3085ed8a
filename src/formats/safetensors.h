/* safetensors files: named arrays, and notes about them. Errors name the tensor at fault, and leave
 * it to the caller to name the file. */
#ifndef TENTER_FORMATS_SAFETENSORS_H
#define TENTER_FORMATS_SAFETENSORS_H

#include "base/table.h"
#include "formats/dense.h"

typedef struct safetensors_entry {
  const char *name;
  tn_array array;
  int64_t offset_bytes; /* from the start of the file; for reading only */
} safetensors_entry;

typedef struct safetensors_note {
  const char *key, *value;
} safetensors_note;

typedef struct safetensors {
  LIST(safetensors_entry) entries;
  LIST(safetensors_note) notes; /* the header's "__metadata__" */
  int descriptor;
  table entries_by_name, notes_by_key;
} safetensors;

/* The format's name for a dtype is Tenter's, in capitals. */
const char *safetensors_type_name(arena *memory, tn_dtype dtype);

/* Reads the header and checks all of it against the file's size. The entries have no data yet.
 * The file stays open as long as `memory`. */
const safetensors *safetensors_open(arena *memory, const char *path);

/* These give NULL for what the file lacks. */
const safetensors_entry *safetensors_find(const safetensors *file, const char *name);
const char *safetensors_find_note(const safetensors *file, const char *key);

/* The entry's array, with an aligned copy of its elements. */
tn_array safetensors_read(arena *memory, const safetensors *file, const safetensors_entry *entry);

/* Writes `entries` and `notes`, the only fields that it reads, as replace_file does. */
void safetensors_write(arena *scratch, const char *path, const safetensors *content);

#endif
