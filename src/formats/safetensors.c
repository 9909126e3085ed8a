/* A file is the length of its header in eight bytes, the header, and the elements of each tensor,
 * little-endian and row-major, with no gap between them and no promise of alignment. The header is
 *     {"__metadata__": {"key": "value"},
 *      "fc.weight": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}} */
#include "formats/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/shape.h"
#include "formats/json.h"
#include "formats/replace.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied as they lie");

/* Parsed, a header takes some tens of times its size. This is room for about 150,000 tensors. */
enum { LONGEST_HEADER_BYTES = 1 << 25, LENGTH_BYTES = 8, WIDEST_ELEMENT_BYTES = 8 };
static const char notes_key[] = "__metadata__";

const char *safetensors_type_name(arena *memory, tn_dtype dtype) {
  char *name = format_string(memory, "%s", tn_dtype_name(dtype));
  for (char *letter = name; *letter; letter++) {
    if (*letter >= 'a') *letter += 'A' - 'a';
  }
  return name;
}

/* ---- Reading */

static _Noreturn void refuse_unreadable(void) {
  char buffer[128];
  raise_error(TN_ERROR_FILE, "cannot read it: %s", strerror_r(errno, buffer, sizeof buffer));
}

static void *read_bytes(arena *memory, int descriptor, int64_t offset, size_t size_bytes) {
  char *bytes = NEW_ARRAY(memory, char, size_bytes + 1);
  for (size_t done = 0; done < size_bytes;) {
    ssize_t count = pread(descriptor, bytes + done, size_bytes - done, offset + (int64_t)done);
    if (count == 0) raise_error(TN_ERROR_FILE, "the file was cut short while it was being read");
    if (count < 0 && errno != EINTR) refuse_unreadable();
    if (count > 0) done += (size_t)count;
  }
  return bytes;
}

typedef struct reader {
  arena *memory;
  const jansson *json;
  safetensors *file;
  int64_t data_start, file_bytes;
  const char *type_names[DTYPE_COUNT];
  const char *name; /* of the entry at hand */
  json_t *value;
} reader;

static tn_dtype read_dtype(const reader *in) {
  const char *name = in->json->string_value(in->json->object_get(in->value, "dtype"));
  if (!name) raise_error(TN_ERROR_FILE, "it has no dtype");
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (strcmp(name, in->type_names[dtype]) == 0) return (tn_dtype)dtype;
  }
  raise_error(TN_ERROR_UNSUPPORTED,
              "its dtype is %s; Tenter reads bools, integers and floats of 16 to 64 bits",
              quoted_string(in->memory, name));
}

static const int64_t *read_sizes(const reader *in, const char *key, int *count) {
  const json_t *list = in->json->object_get(in->value, key);
  if (!json_is_array(list)) raise_error(TN_ERROR_FILE, "it has no list `%s`", key);
  *count = (int)in->json->array_size(list);
  int64_t *sizes = NEW_ARRAY(in->memory, int64_t, *count);
  for (int n = 0; n < *count; n++) {
    const json_t *item = in->json->array_get(list, (size_t)n);
    sizes[n] = json_is_integer(item) ? in->json->integer_value(item) : -1;
    if (sizes[n] < 0) raise_error(TN_ERROR_FILE, "item %d of its `%s` is not a size", n, key);
  }
  return sizes;
}

static void read_entry(void *state) {
  const reader *in = state;
  tn_array array = {.dtype = read_dtype(in)};
  array.shape = read_sizes(in, "shape", &array.rank);
  if (array.rank > MAX_USER_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "it has more than %d axes", MAX_USER_RANK);
  }
  int count = 0;
  const int64_t *span = read_sizes(in, "data_offsets", &count);
  if (count != 2) raise_error(TN_ERROR_FILE, "its `data_offsets` are not a start and an end");
  if (tn_array_count(&array) < 0 || (int64_t)dense_bytes(&array) != span[1] - span[0]) {
    raise_error(TN_ERROR_FILE, "%s %s does not fill its bytes, %" PRId64 " to %" PRId64,
                tn_dtype_name(array.dtype), dense_shape_string(in->memory, &array), span[0],
                span[1]);
  }
  if (span[1] > in->file_bytes - in->data_start) {
    raise_error(TN_ERROR_FILE, "the file is cut short, %" PRId64 " bytes before this tensor ends",
                span[1] - (in->file_bytes - in->data_start));
  }
  PUSH(in->memory, in->file->entries,
       (safetensors_entry){in->name, array, in->data_start + span[0]});
}

static void read_notes(const reader *in) {
  const jansson *json = in->json;
  if (json_is_null(in->value)) return;
  if (!json_is_object(in->value)) raise_error(TN_ERROR_FILE, "its metadata is not an object");
  for (void *at = json->object_iter(in->value); at; at = json->object_iter_next(in->value, at)) {
    safetensors_note note = {json->object_iter_key(at),
                             json->string_value(json->object_iter_value(at))};
    if (!note.value) {
      raise_error(TN_ERROR_FILE, "the metadata's %s is not a string",
                  quoted_string(in->memory, note.key));
    }
    PUSH(in->memory, in->file->notes, note);
    *table_place(&in->file->notes_by_key, note.key, strlen(note.key)) = note.value;
  }
}

static json_t *read_header(reader *in) {
  if (in->file_bytes <= LENGTH_BYTES) {
    raise_error(TN_ERROR_FILE, "the file is %s", in->file_bytes ? "cut short" : "empty");
  }
  const char *start = read_bytes(in->memory, in->file->descriptor, 0, LENGTH_BYTES + 1);
  if (start[LENGTH_BYTES] != '{') {
    bool is_pickled = memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "\x80\x02", 2) == 0;
    raise_error(TN_ERROR_FILE, "this is not a safetensors file%s",
                is_pickled ? "; in place of torch.save, use safetensors.torch.save_file" : "");
  }
  uint64_t length = 0;
  memcpy(&length, start, LENGTH_BYTES);
  if (length > (uint64_t)(in->file_bytes - LENGTH_BYTES)) {
    raise_error(TN_ERROR_FILE, "the file is cut short, within a header of %" PRIu64 " bytes",
                length);
  }
  if (length > LONGEST_HEADER_BYTES) {
    raise_error(TN_ERROR_UNSUPPORTED, "its header has %" PRIu64 " bytes, and may have %d", length,
                LONGEST_HEADER_BYTES);
  }
  in->data_start = LENGTH_BYTES + (int64_t)length;
  const char *header = read_bytes(in->memory, in->file->descriptor, LENGTH_BYTES, length);
  return jansson_parse(in->json, header, length, "its header");
}

static int64_t end_of(const safetensors_entry *entry) {
  return entry->offset_bytes + (int64_t)dense_bytes(&entry->array);
}

/* An empty tensor comes before the one that starts where it does. */
static int compare_places(const void *left, const void *right) {
  const safetensors_entry *a = left, *b = right;
  if (a->offset_bytes != b->offset_bytes) return a->offset_bytes < b->offset_bytes ? -1 : 1;
  return (end_of(a) > end_of(b)) - (end_of(a) < end_of(b));
}

/* Since tensors tile the data, reading them all costs no more than the file's size. */
static void check_tiling(const reader *in) {
  safetensors *file = in->file;
  if (file->entries.count) {
    qsort(file->entries.items, (size_t)file->entries.count, sizeof(safetensors_entry),
          compare_places);
  }
  int64_t end = in->data_start;
  FOR_EACH (entry, file->entries) {
    if (entry->offset_bytes != end) {
      raise_error(TN_ERROR_FILE, "tensor %s: %s", quoted_string(in->memory, entry->name),
                  entry->offset_bytes < end ? "it overlaps another" : "a gap comes before it");
    }
    end = end_of(entry);
  }
  if (end != in->file_bytes) {
    raise_error(TN_ERROR_FILE, "%" PRId64 " bytes follow its last tensor", in->file_bytes - end);
  }
}

static void close_file(void *file) {
  close(((const safetensors *)file)->descriptor);
}

static int64_t open_file(arena *memory, safetensors *file, const char *path) {
  file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hang us */
  if (file->descriptor < 0) refuse_unreadable();
  arena_defer(memory, close_file, file);
  struct stat about;
  if (fstat(file->descriptor, &about) != 0) refuse_unreadable();
  if (!S_ISREG(about.st_mode)) raise_error(TN_ERROR_FILE, "it is not a regular file");
  return about.st_size;
}

const safetensors *safetensors_open(arena *memory, const char *path) {
  safetensors *file = NEW(memory, safetensors);
  file->entries_by_name = file->notes_by_key = (table){.memory = memory};
  reader in = {.memory = memory, .file = file, .file_bytes = open_file(memory, file, path)};
  for (int n = 0; n < DTYPE_COUNT; n++)
    in.type_names[n] = safetensors_type_name(memory, (tn_dtype)n);
  const jansson *json = in.json = jansson_open(memory);
  json_t *header = read_header(&in);
  for (void *at = json->object_iter(header); at; at = json->object_iter_next(header, at)) {
    in.name = json->object_iter_key(at);
    in.value = json->object_iter_value(at);
    failure caught;
    if (strcmp(in.name, notes_key) == 0) {
      read_notes(&in);
    } else if (attempt(read_entry, &in, &caught) != TN_OK) {
      raise_within(&caught, "tensor %s", quoted_string(memory, in.name));
    }
  }
  check_tiling(&in);
  FOR_EACH (entry, file->entries) {
    *table_place(&file->entries_by_name, entry->name, strlen(entry->name)) = entry;
  }
  return file;
}

const safetensors_entry *safetensors_find(const safetensors *file, const char *name) {
  return table_find(&file->entries_by_name, name, strlen(name));
}

const char *safetensors_find_note(const safetensors *file, const char *key) {
  return table_find(&file->notes_by_key, key, strlen(key));
}

tn_array safetensors_read(arena *memory, const safetensors *file, const safetensors_entry *entry) {
  tn_array array = entry->array;
  size_t size_bytes = dense_bytes(&array);
  unsigned char *bytes = read_bytes(memory, file->descriptor, entry->offset_bytes, size_bytes);
  if (array.dtype == TN_BOOL) {
    for (size_t at = 0; at < size_bytes; at++) bytes[at] = bytes[at] != 0;
  }
  array.data = bytes;
  return array;
}

/* ---- Writing */

static void print_notes(text *out, const jansson *json, const safetensors *content) {
  text_print(out, "\"%s\":{", notes_key);
  FOR_EACH (note, content->notes) {
    text_print(out, "%s%s:%s", note == content->notes.items ? "" : ",",
               jansson_quote(json, note->key), jansson_quote(json, note->value));
  }
  text_append(out, "}");
}

static void print_entry(text *out, const jansson *json, const safetensors_entry *entry,
                        size_t start) {
  text_print(
      out, ",%s:{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}",
      jansson_quote(json, entry->name), safetensors_type_name(out->memory, entry->array.dtype),
      dense_shape_string(out->memory, &entry->array), start, start + dense_bytes(&entry->array));
}

static void check_names(arena *scratch, const safetensors *content) {
  table taken = {.memory = scratch};
  *table_place(&taken, notes_key, strlen(notes_key)) = content;
  FOR_EACH (entry, content->entries) {
    const void **place = table_place(&taken, entry->name, strlen(entry->name));
    if (*place) {
      raise_error(TN_ERROR_ARGUMENT, "the name %s is taken", quoted_string(scratch, entry->name));
    }
    *place = entry;
  }
}

/* The header is padded and the widest elements go first, so that a reader may map the file. */
void safetensors_write(arena *scratch, const char *path, const safetensors *content) {
  check_names(scratch, content);
  const jansson *json = jansson_open(scratch);
  file_piece *pieces = NEW_ARRAY(scratch, file_piece, 2 + content->entries.count);
  int count = 2;
  text header = {.memory = scratch};
  text_append(&header, "{");
  print_notes(&header, json, content);
  size_t data_bytes = 0;
  for (int width = WIDEST_ELEMENT_BYTES; width > 0; width /= 2) {
    FOR_EACH (entry, content->entries) {
      if (dtype_bytes(entry->array.dtype) != width) continue;
      print_entry(&header, json, entry, data_bytes);
      pieces[count] = (file_piece){entry->array.data, dense_bytes(&entry->array)};
      data_bytes += pieces[count++].size_bytes;
    }
  }
  text_append(&header, "}");
  while (header.length % WIDEST_ELEMENT_BYTES) text_append(&header, " ");
  if (header.length > LONGEST_HEADER_BYTES) {
    raise_error(TN_ERROR_UNSUPPORTED, "its header would have %zu bytes, and may have %d",
                header.length, LONGEST_HEADER_BYTES);
  }
  uint64_t length = header.length;
  pieces[0] = (file_piece){&length, LENGTH_BYTES};
  pieces[1] = (file_piece){header.bytes, header.length};
  replace_file(scratch, path, pieces, count);
}
