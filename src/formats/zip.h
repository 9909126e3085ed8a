/* Zip archives, as numpy.savez and numpy.savez_compressed write them. zlib is opened when first
 * needed. Errors leave it to the caller to name the file. */
#ifndef TENTER_FORMATS_ZIP_H
#define TENTER_FORMATS_ZIP_H

#include <stdint.h>

#include "base/arena.h"

typedef struct zip_member {
  const char *name;
  const unsigned char *stored; /* within the archive */
  uint64_t stored_bytes, size_bytes;
  uint32_t checksum;
  int flags, method;
} zip_member;
typedef LIST(zip_member) zip_members;

/* Reads the directory, and checks that every member lies within the archive. */
zip_members zip_list(arena *memory, const void *archive, size_t size_bytes);

/* The member's `size_bytes` bytes, which have been checked. They may be the archive's own. */
const void *zip_extract(arena *memory, const zip_member *member);

#endif
