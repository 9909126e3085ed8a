/* Which pages of memory are resident. */
#ifndef TENTER_BASE_PAGES_H
#define TENTER_BASE_PAGES_H

#include <stddef.h>

/* Lets go of the pages that hold part of a read-only file mapping. They come back if read again. */
void drop_pages(const void *bytes, size_t size_bytes);

/* Zeroes memory from malloc, which then becomes resident only as each small page is written. */
void clear_pages(void *bytes, size_t size_bytes);

#endif
