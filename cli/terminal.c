/* Messages, progress, and users' text on its way to a terminal or into JSON. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"

static const double quiet_seconds = 0.5;

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* ---- Text */

enum { REPLACEMENT_CHARACTER = 0xfffd };

/* Reads one character of UTF-8 and returns its length; a byte that starts none is U+FFFD. */
static int decode(const unsigned char *bytes, unsigned *character) {
  static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
  *character = bytes[0];
  if (bytes[0] < 0x80) return 1;
  *character = REPLACEMENT_CHARACTER;
  if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return 1;
  int length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
  unsigned code = bytes[0] & (0x7fU >> length);
  for (int at = 1; at < length; at++) {
    if ((bytes[at] & 0xc0) != 0x80) return 1;
    code = code << 6 | (bytes[at] & 0x3fU);
  }
  if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return 1;
  *character = code;
  return length;
}

/* Control characters become \uXXXX, but for those in `spared`. Those in `marked` get a backslash.
 */
static void print_escaped(FILE *out, const char *string, const char *spared, const char *marked) {
  while (*string) {
    unsigned character;
    int length = decode((const unsigned char *)string, &character);
    bool is_control = character < ' ' || (character >= 0x7f && character < 0xa0);
    if ((is_control && !strchr(spared, *string)) || character == REPLACEMENT_CHARACTER) {
      fprintf(out, "\\u%04x", character);
    } else {
      if (strchr(marked, *string)) fputc('\\', out);
      fwrite(string, 1, (size_t)length, out);
    }
    string += length;
  }
}

/* `text` is followed by a zero, and may hold more. */
static void print_all_escaped(FILE *out, tn_text text, const char *spared, const char *marked) {
  for (const char *at = text.bytes; at < text.bytes + text.size_bytes; at += strlen(at) + 1) {
    print_escaped(out, at, spared, marked);
    if (at + strlen(at) < text.bytes + text.size_bytes) fputs("\\u0000", out);
  }
}

void print_text(FILE *out, tn_text text) {
  if (isatty(fileno(out))) {
    print_all_escaped(out, text, "\n\t", "");
  } else {
    fwrite(text.bytes, 1, text.size_bytes, out);
  }
}

void print_lines(FILE *out, const char *lines) {
  print_escaped(out, lines, "\n\t", "");
}

void print_name(FILE *out, const char *name) {
  print_escaped(out, name, "", "");
}

void print_json_string(FILE *out, const char *string) {
  print_json_text(out, (tn_text){string, strlen(string)});
}

void print_json_text(FILE *out, tn_text text) {
  fputc('"', out);
  print_all_escaped(out, text, "", "\"\\");
  fputc('"', out);
}

/* ---- Progress */

static struct {
  double start;
  bool is_shown;
} progress_line;

static void show_progress(void *user, const char *stage, int done, int total) {
  (void)user;
  double elapsed = seconds_now() - progress_line.start;
  if (elapsed < quiet_seconds) return;
  fprintf(stderr, "\r\x1b[K%s: %d of %d, %.1f s", stage, done, total, elapsed);
  fflush(stderr);
  progress_line.is_shown = true;
}

void watch_progress(tn_context *context) {
  const char *terminal = getenv("TERM");
  if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0)) return;
  progress_line.start = seconds_now();
  tn_set_progress(context, show_progress, NULL);
}

void erase_progress(void) {
  if (progress_line.is_shown) fputs("\r\x1b[K", stderr);
  fflush(stderr);
  progress_line.is_shown = false;
}

/* ---- Messages */

outcome complain(outcome result, const char *format, ...) {
  char message[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  erase_progress();
  fputs("tenter: ", stderr);
  print_lines(stderr, message);
  fputs(result == MISUSED ? " (see tenter --help)\n" : "\n", stderr);
  return result;
}

void print_log(void *user, tn_log_level level, const char *message) {
  (void)user;
  erase_progress();
  if (level == TN_LOG_WARNING) fputs("tenter: warning: ", stderr);
  print_lines(stderr, message);
  fputc('\n', stderr);
}

outcome check_runner(const invocation *call, tn_status status) {
  erase_progress();
  return status == TN_OK ? DONE : complain(FAILED, "%s", tn_runner_error_message(call->runner));
}
