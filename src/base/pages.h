/* Which pages of memory are resident. */
#ifndef TENTER_BASE_PAGES_H
#define TENTER_BASE_PAGES_H

#include <stddef.h>

/* Reading a page of a file brings in those around it, up to this far. So a small part of a mapping
 * is cheaper to copy than to keep reading. */
enum { FAULT_REACH_BYTES = 2 << 20, SMALL_MAPPING_BYTES = 64 << 10 };

/* Lets go of the pages that hold part of a read-only file mapping. They come back if read again. */
void drop_pages(const void *bytes, size_t size_bytes);

/* Zeroes memory from malloc, which then becomes resident only as each small page is written. */
void clear_pages(void *bytes, size_t size_bytes);

/* For memory that stays allocated and is not read again: if it is large, lets go of its pages. */
void abandon_pages(void *bytes, size_t size_bytes);

/* Lets go of the pages that malloc has free. */
void trim_heap(void);

#endif
