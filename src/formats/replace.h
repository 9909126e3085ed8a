/* Replacing a file so that, whatever fails or is killed, its path holds the old or the new whole.
 */
#ifndef TENTER_FORMATS_REPLACE_H
#define TENTER_FORMATS_REPLACE_H

#include "base/arena.h"

typedef struct file_piece {
  const void *bytes;
  size_t size_bytes;
} file_piece;

/* Writes the pieces beside `path`, syncs them to the disk and renames them into place. A link is
 * followed, and an old file's permissions are kept. */
void replace_file(arena *scratch, const char *path, const file_piece *pieces, int count);

typedef struct new_file {
  const char *path;
  const file_piece *pieces;
  int piece_count;
} new_file;

/* Likewise, but no file is renamed until all are written. An error names the file at fault. */
void replace_files(arena *scratch, const new_file *files, int count);

#endif
