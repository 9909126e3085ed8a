/* Errors unwind to the nearest attempt(), so that passes and generators read as if nothing failed.
 *
 * Unwinding frees nothing by itself. Whatever must be released belongs to an arena (see
 * arena_defer), and whoever calls attempt() destroys that arena. Never raise while holding a lock.
 * Every public entry point, and every thread that the library starts, is an attempt. */
#ifndef TENTER_BASE_ERROR_H
#define TENTER_BASE_ERROR_H

#include "tenter/types.h"

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

typedef struct failure {
  tn_status status;
  char message[2048];
} failure;

/* Runs body(state). Returns TN_OK, or the status that it raised, which `caught` then describes. */
tn_status attempt(void (*body)(void *state), void *state, failure *caught);

_Noreturn void raise_error(tn_status status, const char *format, ...) PRINTF_LIKE(2);

/* Raises a caught failure again, as it is or as "context: message". */
_Noreturn void raise_again(const failure *caught);
_Noreturn void raise_within(const failure *caught, const char *context, ...) PRINTF_LIKE(2);

/* An invariant of Tenter's own. Bad input gets raise_error and a message instead. */
#define ENSURE(condition) ((condition) ? (void)0 : raise_bug(#condition, __func__))
#define UNREACHABLE() raise_bug("unreachable", __func__)
_Noreturn void raise_bug(const char *broken, const char *function);

#endif
