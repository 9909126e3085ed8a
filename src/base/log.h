/* Warnings, and what the user has asked to see. They go to the host's callback, or to stderr. */
#ifndef TENTER_BASE_LOG_H
#define TENTER_BASE_LOG_H

#include "base/text.h"
#include "tenter/context.h"

/* A zeroed one writes to stderr. */
typedef struct logger {
  tn_log_callback *write;
  void *user;
} logger;

/* One message of any number of lines. Takes off its last line break, and leaves the text empty. */
void log_text(logger to, tn_log_level level, text *message);

/* One line, cut short if it is very long. */
void log_line(logger to, tn_log_level level, const char *format, ...) PRINTF_LIKE(3);

/* Seconds since some fixed moment. */
double clock_seconds(void);

#endif
