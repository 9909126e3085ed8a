#include "base/pages.h"

#include <malloc.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void drop_pages(const void *bytes, size_t size_bytes) {
  size_t lead_bytes = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
  madvise((char *)bytes - lead_bytes, lead_bytes + size_bytes, MADV_DONTNEED);
}

void clear_pages(void *bytes, size_t size_bytes) {
  size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  size_t lead_bytes = -(uintptr_t)bytes % page_bytes;
  if (size_bytes < lead_bytes + page_bytes) lead_bytes = size_bytes;
  char *first = (char *)bytes + lead_bytes;
  size_t whole_bytes = (size_bytes - lead_bytes) / page_bytes * page_bytes;
  madvise(first, whole_bytes, MADV_NOHUGEPAGE);
  if (madvise(first, whole_bytes, MADV_DONTNEED) != 0) whole_bytes = 0;
  memset(bytes, 0, lead_bytes);
  memset(first + whole_bytes, 0, size_bytes - lead_bytes - whole_bytes);
}

void abandon_pages(void *bytes, size_t size_bytes) {
  enum { LARGE_BYTES = 64 << 10 };
  if (size_bytes >= LARGE_BYTES) clear_pages(bytes, size_bytes);
}

void trim_heap(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}
