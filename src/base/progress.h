/* How long work tells its caller how far it is, and asks whether to go on. */
#ifndef TENTER_BASE_PROGRESS_H
#define TENTER_BASE_PROGRESS_H

#include <stdbool.h>

#include "base/error.h"

/* Either function may be NULL. They are called on the thread that asked for the work. */
typedef struct progress {
  void (*report)(void *user, const char *stage, int done, int total);
  void *user;
  int (*interrupts)(void *user);
  void *interrupt_user;
} progress;

static inline void progress_report(progress to, const char *stage, int done, int total) {
  if (to.report) to.report(to.user, stage, done, total);
}

static inline bool progress_is_interrupted(progress to) {
  return to.interrupts && to.interrupts(to.interrupt_user);
}

static inline _Noreturn void raise_interrupted(void) {
  raise_error(TN_ERROR_CANCELLED, "the compilation was interrupted");
}

static inline void progress_check(progress to) {
  if (progress_is_interrupted(to)) raise_interrupted();
}

#endif
