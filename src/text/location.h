/* What a user's path to a language model turns out to be. */
#ifndef TENTER_TEXT_LOCATION_H
#define TENTER_TEXT_LOCATION_H

#include "formats/fields.h"
#include "formats/gguf.h"

typedef struct location {
  const char *folder;    /* of Hugging Face files; or NULL */
  const char *json_name; /* the file in it that the path named; or NULL */
  tn_text gguf_content;  /* if there is no folder */
} location;

location locate_model(arena *memory, const char *path, bool maps);

/* The file that the path named, or else the one of the usual name. It must be there. */
field read_main_file(arena *memory, const location *where, const char *usual_name);

/* A count or a token's number, as a file gives it. Raises unless it is whole and within bounds. */
int64_t whole_number(double number, const char *name, int64_t least, int64_t most);

#endif
