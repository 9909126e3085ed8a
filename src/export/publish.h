/* The files of an export, and putting all of them in place or none. */
#ifndef TENTER_EXPORT_PUBLISH_H
#define TENTER_EXPORT_PUBLISH_H

#include "formats/replace.h"

/* Near the start of each file that an export writes, but a library; and so may replace. */
#define EXPORT_MARK "Exported by Tenter"

/* The symbol by which a library is known. */
#define EXPORT_SYMBOL "tenter_export"

typedef LIST(file_piece) piece_list;

/* Their paths are bare names. */
typedef LIST(new_file) file_list;

void add_text_file(arena *memory, file_list *files, const char *name, const char *content);

/* Makes the folder, and those above it, if need be. */
void publish_files(arena *scratch, const char *folder, file_list files);

/* "folder/name", and its parts. */
const char *path_within(arena *memory, const char *folder, const char *name);
const char *folder_part(arena *memory, const char *path);
const char *name_part(const char *path);

/* Whether it ends in ".so", or in that and a version. */
bool is_library_name(const char *name);

/* The name without that ending, or else without its last one. */
const char *stem_of(arena *memory, const char *name);

/* Never "model.safetensors", which may well be the user's own. */
const char *weights_name(arena *memory, const char *stem);

/* The bytes of a regular file, mapped for as long as `memory` lasts; NULL if it is not one. */
file_piece map_whole_file(arena *memory, const char *path);

/* Whether the bytes are those of an ELF file that names EXPORT_SYMBOL. */
bool is_exported_library(file_piece file);

#endif
