/* The resident memory of mapped files. */
#ifndef TENTER_BASE_PAGES_H
#define TENTER_BASE_PAGES_H

#include <stddef.h>

/* Lets go of the pages that hold part of a read-only file mapping. They come back if read again. */
void drop_pages(const void *bytes, size_t size_bytes);

#endif
