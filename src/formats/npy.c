/* A .npy file is a magic string, a version, the length of a header, the header and the elements.
 * The header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "formats/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/shape.h"
#include "formats/replace.h"

static const char magic[6] = {'\x93', 'N', 'U', 'M', 'P', 'Y'};
enum { LONGEST_HEADER_BYTES = 1 << 16, HEADER_ALIGNMENT = 64 };

#define HOST_ORDER (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<')

/* NumPy's name for a dtype, less the byte order: "f4". */
static const char *type_code(arena *memory, tn_dtype dtype) {
  const char *family = dtype == TN_BOOL ? "b" : tn_dtype_name(dtype);
  return format_string(memory, "%c%d", family[0], dtype_bytes(dtype));
}

/* ---- Reading */

typedef struct reader {
  arena *memory;
  FILE *file;
  int64_t size_bytes; /* of all of it, or -1 for a pipe */
  const char *cursor; /* within the header */
  tn_array array;
  bool is_swapped, is_column_major;
} reader;

static _Noreturn void refuse_header(void) {
  raise_error(TN_ERROR_FILE, "the .npy header is damaged");
}

static void skip_spaces(reader *in) {
  in->cursor += strspn(in->cursor, " \t\r\n");
}

static bool accept_word(reader *in, const char *word) {
  skip_spaces(in);
  if (strncmp(in->cursor, word, strlen(word)) != 0) return false;
  in->cursor += strlen(word);
  return true;
}

static void expect_word(reader *in, const char *word) {
  if (!accept_word(in, word)) refuse_header();
}

static const char *read_string(reader *in) {
  if (!accept_word(in, "'")) expect_word(in, "\"");
  const char *end = strchr(in->cursor, in->cursor[-1]);
  if (!end) refuse_header();
  const char *string = format_string(in->memory, "%.*s", (int)(end - in->cursor), in->cursor);
  in->cursor = end + 1;
  return string;
}

static void read_type(reader *in) {
  const char *description = accept_word(in, "[") ? "record" : read_string(in);
  bool has_order = *description && strchr("<>|=", *description);
  in->is_swapped = *description == (HOST_ORDER == '<' ? '>' : '<');
  for (tn_dtype dtype = 0; dtype < (tn_dtype)DTYPE_COUNT; dtype++) {
    in->array.dtype = dtype;
    if (dtype != TN_BF16 && !strcmp(description + has_order, type_code(in->memory, dtype))) return;
  }
  raise_error(TN_ERROR_UNSUPPORTED,
              "its elements are of NumPy type %s; save bools, integers or floats of 16 to 64 bits",
              quoted_string(in->memory, description));
}

static void read_order(reader *in) {
  in->is_column_major = accept_word(in, "True");
  if (!in->is_column_major) expect_word(in, "False");
}

static int64_t read_length(reader *in) {
  skip_spaces(in);
  size_t digits = strspn(in->cursor, "0123456789");
  if (digits == 0 || digits > 18) refuse_header();
  int64_t length = 0;
  while (digits--) length = 10 * length + (*in->cursor++ - '0');
  accept_word(in, "L"); /* Python 2 wrote long integers so */
  return length;
}

static void read_shape(reader *in) {
  int64_t *lengths = NEW_ARRAY(in->memory, int64_t, MAX_USER_RANK);
  in->array.shape = lengths;
  in->array.rank = 0;
  expect_word(in, "(");
  while (!accept_word(in, ")")) {
    if (in->array.rank == MAX_USER_RANK) {
      raise_error(TN_ERROR_UNSUPPORTED, "the array has more than %d axes", MAX_USER_RANK);
    }
    lengths[in->array.rank++] = read_length(in);
    accept_word(in, ",");
  }
}

static void read_dictionary(reader *in) {
  static const struct {
    const char *key;
    void (*read)(reader *in);
  } fields[] = {{"descr", read_type}, {"fortran_order", read_order}, {"shape", read_shape}};
  unsigned seen = 0;
  expect_word(in, "{");
  while (!accept_word(in, "}")) {
    const char *key = read_string(in);
    int field = 0;
    while (field < COUNT_OF(fields) && strcmp(key, fields[field].key) != 0) field++;
    if (field == COUNT_OF(fields)) refuse_header();
    expect_word(in, ":");
    fields[field].read(in);
    seen |= 1U << field;
    accept_word(in, ",");
  }
  if (seen != (1U << COUNT_OF(fields)) - 1) refuse_header();
}

static size_t read_at_most(reader *in, void *bytes, size_t size_bytes) {
  size_t count = fread(bytes, 1, size_bytes, in->file);
  if (ferror(in->file)) raise_error(TN_ERROR_FILE, "cannot read it: %s", strerror(errno));
  return count;
}

/* With a zero byte after them. A file's size is checked first, so a false header costs nothing. */
static unsigned char *read_bytes(reader *in, size_t size_bytes, const char *part) {
  size_t left = size_bytes;
  if (in->size_bytes >= 0) left = (size_t)larger(in->size_bytes - ftello(in->file), 0);
  if (left >= size_bytes) {
    unsigned char *bytes = arena_allocate(in->memory, size_bytes + 1, 1);
    left = read_at_most(in, bytes, size_bytes);
    if (left == size_bytes) return bytes;
  }
  raise_error(TN_ERROR_FILE, "the file is cut short: it has %zu of the %zu bytes of its %s", left,
              size_bytes, part);
}

static void read_header(reader *in) {
  char start[sizeof magic] = {0};
  if (!read_at_most(in, start, sizeof start)) raise_error(TN_ERROR_FILE, "the file is empty");
  if (memcmp(start, magic, sizeof magic) != 0) {
    raise_error(TN_ERROR_FILE, "this is %s; write one array with numpy.save",
                memcmp(start, "PK", 2) == 0 ? "an archive, not a .npy file" : "not a .npy file");
  }
  int version = read_bytes(in, 2, "version")[0];
  if (version < 1 || version > 3) {
    raise_error(TN_ERROR_UNSUPPORTED, "the .npy version is %d; Tenter reads 1 to 3", version);
  }
  size_t width = version == 1 ? 2 : 4, header_bytes = 0;
  const unsigned char *digits = read_bytes(in, width, "header's length");
  while (width--) header_bytes = header_bytes << 8 | digits[width];
  if (header_bytes > LONGEST_HEADER_BYTES) refuse_header();
  in->cursor = (const char *)read_bytes(in, header_bytes, "header");
  read_dictionary(in);
}

static void swap_bytes(unsigned char *bytes, size_t size_bytes, size_t width) {
  for (unsigned char *element = bytes; element < bytes + size_bytes; element += width) {
    for (size_t low = 0, high = width - 1; low < high; low++, high--) {
      unsigned char kept = element[low];
      element[low] = element[high];
      element[high] = kept;
    }
  }
}

/* Walks the source in its own order, first axis fastest, keeping each element's row-major place. */
static const void *to_row_major(arena *memory, const tn_array *array) {
  size_t width = tn_dtype_size(array->dtype);
  int64_t count = tn_array_count(array), place = 0;
  int64_t strides[MAX_USER_RANK] = {0}, index[MAX_USER_RANK] = {0};
  for (int64_t axis = array->rank - 1, stride = 1; axis >= 0; stride *= array->shape[axis--]) {
    strides[axis] = stride;
  }
  char *ordered = arena_allocate(memory, (size_t)count, width);
  for (int64_t n = 0; n < count; n++) {
    memcpy(ordered + place * width, (const char *)array->data + n * width, width);
    for (int axis = 0; axis < array->rank; axis++) {
      place += strides[axis];
      if (++index[axis] < array->shape[axis]) break;
      place -= index[axis] * strides[axis];
      index[axis] = 0;
    }
  }
  return ordered;
}

static void read_array(void *state) {
  reader *in = state;
  read_header(in);
  if (tn_array_count(&in->array) < 0) {
    raise_error(TN_ERROR_FILE, "the shape %s is too large for any array",
                dense_shape_string(in->memory, &in->array));
  }
  size_t size_bytes = dense_bytes(&in->array);
  unsigned char *bytes = read_bytes(in, size_bytes, "elements");
  if (in->is_swapped) swap_bytes(bytes, size_bytes, tn_dtype_size(in->array.dtype));
  if (in->array.dtype == TN_BOOL) {
    for (size_t at = 0; at < size_bytes; at++) bytes[at] = bytes[at] != 0;
  }
  in->array.data = bytes;
  if (in->is_column_major) in->array.data = to_row_major(in->memory, &in->array);
}

tn_array npy_read(arena *memory, const char *path) {
  reader in = {.memory = memory, .file = fopen(path, "rbe")};
  if (!in.file) raise_error(TN_ERROR_FILE, "%s: cannot open it: %s", path, strerror(errno));
  struct stat status;
  bool is_sized = fstat(fileno(in.file), &status) == 0 && S_ISREG(status.st_mode);
  in.size_bytes = is_sized ? status.st_size : -1;
  failure caught;
  attempt(read_array, &in, &caught);
  fclose(in.file);
  if (caught.status != TN_OK) raise_within(&caught, "%s", path);
  return in.array;
}

tn_array npy_parse(arena *memory, const void *bytes, size_t size_bytes) {
  reader in = {memory, fmemopen((void *)bytes, size_bytes, "rb"),
               .size_bytes = (int64_t)size_bytes};
  if (!in.file) raise_error(TN_ERROR_MEMORY, "out of memory");
  failure caught;
  attempt(read_array, &in, &caught);
  fclose(in.file);
  if (caught.status != TN_OK) raise_again(&caught);
  return in.array;
}

/* ---- Writing */

/* In version 1, padded so that the elements are aligned. */
static text write_header(arena *memory, const tn_array *array) {
  text out = {.memory = memory};
  text_print(&out, "%.*s....", (int)sizeof magic, magic); /* the version and the length */
  size_t start = out.length;
  text_print(&out, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
             dtype_bytes(array->dtype) == 1 ? '|' : HOST_ORDER, type_code(memory, array->dtype));
  for (int axis = 0; axis < array->rank; axis++) {
    text_print(&out, "%s%" PRId64, axis ? ", " : "", array->shape[axis]);
  }
  text_append(&out, array->rank == 1 ? ",), }" : "), }");
  while ((out.length + 1) % HEADER_ALIGNMENT) text_append(&out, " ");
  text_append(&out, "\n");
  size_t length = out.length - start;
  memcpy(out.bytes + sizeof magic, (unsigned char[]){1, 0, length & 0xff, length >> 8}, 4);
  return out;
}

typedef struct writing {
  const char *path;
  tn_array array;
  arena *scratch;
} writing;

static void write_array(void *state) {
  const writing *job = state;
  text header = write_header(job->scratch, &job->array);
  file_piece pieces[] = {{header.bytes, header.length},
                         {job->array.data, dense_bytes(&job->array)}};
  replace_file(job->scratch, job->path, pieces, COUNT_OF(pieces));
}

void npy_write(arena *scratch, const char *path, const tn_array *array) {
  writing job = {path, *array, scratch};
  if (array->dtype == TN_BF16) {
    job.array.data = dense_convert(scratch, array, TN_F32);
    job.array.dtype = TN_F32;
  }
  failure caught;
  if (attempt(write_array, &job, &caught) != TN_OK) raise_within(&caught, "%s", path);
}
