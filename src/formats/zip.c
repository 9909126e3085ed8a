/* An archive ends in a record that points at its directory, whose entries point at the members.
 * A number that is too large for its field is all ones, and is found in a "zip64" record instead.
 */
#include "formats/zip.h"

#include <limits.h>
#include <string.h>

#include "base/integer.h"
#include "base/text.h"
#include "formats/optional.h"

enum { END_MARK = 0x06054b50, END_BYTES = 22, LONGEST_COMMENT = 0xffff };
enum { WIDE_LOCATOR_MARK = 0x07064b50, WIDE_LOCATOR_BYTES = 20, WIDE_END_MARK = 0x06064b50 };
enum { ENTRY_MARK = 0x02014b50, ENTRY_BYTES = 46, MEMBER_MARK = 0x04034b50, MEMBER_BYTES = 30 };
enum { WIDE_FIELDS_TAG = 1, ENCRYPTED = 1, STORED = 0, DEFLATED = 8, GREATEST_EXPANSION = 1032 };

typedef struct region {
  const unsigned char *at;
  uint64_t length;
} region;

static _Noreturn void refuse_archive(void) {
  raise_error(TN_ERROR_FILE, "the archive is cut short or damaged");
}

static region part(region of, uint64_t start, uint64_t length) {
  if (start > of.length || length > of.length - start) refuse_archive();
  return (region){of.at + start, length};
}

static region from(region of, uint64_t start) {
  return part(of, start, of.length - start);
}

static uint64_t number(region in, uint64_t start, int width) {
  const unsigned char *digits = part(in, start, (uint64_t)width).at;
  uint64_t value = 0;
  while (width--) value = value << 8 | digits[width];
  return value;
}

static region record(region in, uint64_t start, uint32_t mark) {
  if (number(in, start, 4) != mark) refuse_archive();
  return from(in, start);
}

/* ---- The directory */

static region find_directory(region all) {
  uint64_t end = all.length - END_BYTES;
  while (number(all, end, 4) != END_MARK) {
    if (all.length - --end > END_BYTES + LONGEST_COMMENT) refuse_archive();
  }
  if (end < WIDE_LOCATOR_BYTES || number(all, end - WIDE_LOCATOR_BYTES, 4) != WIDE_LOCATOR_MARK) {
    return part(all, number(all, end + 16, 4), number(all, end + 12, 4));
  }
  region wide = record(all, number(all, end - WIDE_LOCATOR_BYTES + 8, 8), WIDE_END_MARK);
  return part(all, number(wide, 48, 8), number(wide, 40, 8));
}

static region wide_fields(region extras) {
  while (extras.length >= 4) {
    region content = part(extras, 4, number(extras, 2, 2));
    if (number(extras, 0, 2) == WIDE_FIELDS_TAG) return content;
    extras = from(extras, 4 + content.length);
  }
  return part(extras, 0, 0);
}

static uint64_t widened(uint64_t value, region *wide) {
  if (value != UINT32_MAX) return value;
  value = number(*wide, 0, 8);
  *wide = from(*wide, 8);
  return value;
}

zip_members zip_list(arena *memory, const void *archive, size_t size_bytes) {
  region all = {archive, size_bytes};
  zip_members members = {0};
  for (region rest = find_directory(all); rest.length > 0;) {
    region entry = record(rest, 0, ENTRY_MARK);
    region name = part(entry, ENTRY_BYTES, number(entry, 28, 2));
    region extras = part(entry, ENTRY_BYTES + name.length, number(entry, 30, 2));
    rest = from(entry, ENTRY_BYTES + name.length + extras.length + number(entry, 32, 2));
    region wide = wide_fields(extras);
    zip_member found = {format_string(memory, "%.*s", (int)name.length, (const char *)name.at),
                        .checksum = (uint32_t)number(entry, 16, 4),
                        .flags = (int)number(entry, 8, 2), .method = (int)number(entry, 10, 2)};
    found.size_bytes = widened(number(entry, 24, 4), &wide);
    found.stored_bytes = widened(number(entry, 20, 4), &wide);
    region head = record(all, widened(number(entry, 42, 4), &wide), MEMBER_MARK);
    found.stored =
        part(head, MEMBER_BYTES + number(head, 26, 2) + number(head, 28, 2), found.stored_bytes).at;
    PUSH(memory, members, found);
  }
  return members;
}

/* ---- zlib. Its interface is fixed, so it is declared here and building needs
 * no header. */

enum { ZLIB_OK = 0, ZLIB_END = 1, ZLIB_NO_MEMORY = -4, ZLIB_RAW_STREAM = -15 };

typedef struct zlib_stream {
  const unsigned char *next_in;
  unsigned available_in;
  unsigned long total_in;
  unsigned char *next_out;
  unsigned available_out;
  unsigned long total_out;
  void *message, *state, *allocate, *release, *opaque;
  int data_type;
  unsigned long checksum, reserved;
} zlib_stream;

typedef struct zlib {
  unsigned long (*checksum)(unsigned long so_far, const unsigned char *bytes, size_t count);
  int (*begin)(zlib_stream *stream, int window_bits, const char *version, int stream_bytes);
  int (*inflate)(zlib_stream *stream, int flush);
  int (*end)(zlib_stream *stream);
} zlib;

static zlib open_zlib(arena *memory) {
  optional_library library = optional_open(memory, "libz.so.1", "zlib 1.2.9", "zlib1g");
  zlib found;
  optional_find(&library, "crc32_z", (void *)&found.checksum);
  optional_find(&library, "inflateInit2_", (void *)&found.begin);
  optional_find(&library, "inflate", (void *)&found.inflate);
  optional_find(&library, "inflateEnd", (void *)&found.end);
  return found;
}

/* ---- Members */

static const unsigned char *inflate_member(arena *memory, const zlib *z, const zip_member *member) {
  if (member->size_bytes / GREATEST_EXPANSION > member->stored_bytes) refuse_archive();
  unsigned char *bytes = arena_allocate(memory, member->size_bytes, 1);
  zlib_stream stream = {.next_in = member->stored, .next_out = bytes};
  int status = z->begin(&stream, ZLIB_RAW_STREAM, "1.2.9", sizeof stream);
  while (status == ZLIB_OK) {
    stream.available_in =
        (unsigned)smaller((int64_t)(member->stored_bytes - stream.total_in), INT_MAX);
    stream.available_out =
        (unsigned)smaller((int64_t)(member->size_bytes - stream.total_out), INT_MAX);
    status = z->inflate(&stream, 0);
  }
  z->end(&stream);
  if (status == ZLIB_NO_MEMORY) raise_error(TN_ERROR_MEMORY, "out of memory");
  if (status != ZLIB_END || stream.total_out != member->size_bytes) refuse_archive();
  return bytes;
}

const void *zip_extract(arena *memory, const zip_member *member) {
  if (member->flags & ENCRYPTED || (member->method != STORED && member->method != DEFLATED)) {
    raise_error(TN_ERROR_UNSUPPORTED, "it is encrypted, or compressed otherwise than by deflate");
  }
  if (member->method == STORED && member->stored_bytes != member->size_bytes) refuse_archive();
  zlib z = open_zlib(memory);
  const unsigned char *bytes =
      member->method == STORED ? member->stored : inflate_member(memory, &z, member);
  if (z.checksum(0, bytes, member->size_bytes) != member->checksum) refuse_archive();
  return bytes;
}
