/* What libFuzzer calls, and what every target asks of the code under test. */
#ifndef TENTER_TESTS_FUZZ_H
#define TENTER_TESTS_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include "tenter/types.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes);

/* Any input may be refused, but none may break one of Tenter's invariants. */
static inline tn_status checked(tn_status status, const char *message) {
  if (status != TN_ERROR_INTERNAL) return status;
  fprintf(stderr, "%s\n", message);
  abort();
}

#endif
