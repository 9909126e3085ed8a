/* Whole files, as models come in. */
#ifndef TENTER_BASE_FILES_H
#define TENTER_BASE_FILES_H

#include "base/arena.h"

/* A regular file's content, mapped read-only or else copied, for as long as `memory`. Errors are
 * headed by `name`, unless that is NULL. */
tn_text load_file(arena *memory, const char *path, const char *name, bool maps);

/* Raises for what a download leaves in place of a large file. */
void refuse_failed_download(tn_text content);

#endif
