/* How long work tells its caller how far it is. */
#ifndef TENTER_BASE_PROGRESS_H
#define TENTER_BASE_PROGRESS_H

/* `report` may be NULL. It is called on the thread that asked for the work. */
typedef struct progress {
  void (*report)(void *user, const char *stage, int done, int total);
  void *user;
} progress;

static inline void progress_report(progress to, const char *stage, int done, int total) {
  if (to.report) to.report(to.user, stage, done, total);
}

#endif
