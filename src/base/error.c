#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

typedef struct trap {
  jmp_buf landing;
  failure *caught;
} trap;

/* Part of the call stack in all but name: it is NULL whenever the thread is outside Tenter. */
static _Thread_local trap *innermost;

tn_status attempt(void (*body)(void *state), void *state, failure *caught) {
  trap *const outer = innermost;
  trap here;
  here.caught = caught;
  innermost = &here;
  if (setjmp(here.landing) == 0) {
    body(state);
    caught->status = TN_OK;
    caught->message[0] = '\0';
  }
  innermost = outer;
  return caught->status;
}

void raise_again(const failure *caught) {
  *innermost->caught = *caught;
  longjmp(innermost->landing, 1);
}

void raise_error(tn_status status, const char *format, ...) {
  failure raised = {.status = status};
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(raised.message, sizeof raised.message, format, arguments);
  va_end(arguments);
  if (length >= (int)sizeof raised.message) {
    size_t cut = sizeof raised.message - sizeof "...";
    while (cut > 0 && (raised.message[cut] & 0xc0) == 0x80) cut--; /* keep UTF-8 whole */
    memcpy(raised.message + cut, "...", sizeof "...");
  }
  raise_again(&raised);
}

void raise_within(const failure *caught, const char *context, ...) {
  char where[sizeof caught->message / 2];
  va_list arguments;
  va_start(arguments, context);
  vsnprintf(where, sizeof where, context, arguments);
  va_end(arguments);
  raise_error(caught->status, "%s: %s", where, caught->message);
}

void raise_bug(const char *broken, const char *function) {
  raise_error(TN_ERROR_INTERNAL, "internal error in %s (%s); please report it", function, broken);
}
