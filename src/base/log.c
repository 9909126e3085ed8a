#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static void deliver(logger to, tn_log_level level, const char *message) {
  if (to.write) {
    to.write(to.user, level, message);
  } else {
    fprintf(stderr, "%s%s\n", level == TN_LOG_WARNING ? "tenter: warning: " : "", message);
  }
}

void log_text(logger to, tn_log_level level, text *message) {
  if (message->length == 0) return;
  if (message->bytes[message->length - 1] == '\n') message->bytes[message->length - 1] = '\0';
  deliver(to, level, message->bytes);
  message->length = 0;
  message->bytes[0] = '\0';
}

void log_line(logger to, tn_log_level level, const char *format, ...) {
  char line[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  deliver(to, level, line);
}

double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
