#include "base/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

void drop_pages(const void *bytes, size_t size_bytes) {
  size_t lead_bytes = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
  madvise((char *)bytes - lead_bytes, lead_bytes + size_bytes, MADV_DONTNEED);
}
