/* What the training examples share: failure, flags, ranks, resuming and a progress bar. */
#ifndef EXAMPLES_SUPPORT_H
#define EXAMPLES_SUPPORT_H

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <tenter/tenter.h>
#include <time.h>
#include <unistd.h>

/* ---- Failure */

enum { FAILED = 1, MISUSED = 2 };

static inline bool has_terminal(void) {
  const char *terminal = getenv("TERM");
  return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static inline void erase_line(void) {
  if (has_terminal()) fputs("\r\x1b[K", stderr);
}

__attribute__((format(printf, 2, 3))) static inline _Noreturn void quit(int status,
                                                                        const char *format, ...) {
  erase_line();
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputs(status == MISUSED ? " (see --help)\n" : "\n", stderr);
  exit(status);
}

static inline void check(tn_context *context, tn_status status) {
  if (status != TN_OK) quit(FAILED, "%s", tn_error_message(context));
}

static inline void *allocate(size_t count, size_t size_bytes) {
  void *memory = calloc(count ? count : 1, size_bytes);
  if (!memory) quit(FAILED, "out of memory");
  return memory;
}

/* ---- Flags */

/* One of the pointers is set, and holds the default. A list of flags ends with {0}. */
typedef struct flag {
  const char *name, *help;
  int *count, least;
  double *real;
  const char **text;
  bool *is_on;
  const char *variable; /* of the environment, which stands in for the flag */
  const char *on, *off; /* make a switch of a `text`: what it becomes in either case */
  int *repeats;         /* makes `text` a list with room for every word, and counts them */
} flag;

static inline _Noreturn void print_help(const char *usage, const flag *flags) {
  printf("%s\n\n", usage);
  for (const flag *each = flags; each->name; each++) {
    printf("  --%-11s %s", each->name, each->help);
    if (each->count) printf(" (%d)", *each->count);
    if (each->real) printf(" (%g)", *each->real);
    if (each->text && *each->text && !each->on) printf(" (%s)", *each->text);
    if (each->variable) printf(" [%s]", each->variable);
    putchar('\n');
  }
  puts("\nTenter's own options, such as --device cuda and --threads N, are flags too.");
  exit(0);
}

/* 1 for a word such as "on", 0 for one such as "off", and else -1. */
static inline int truth_of(const char *word) {
  static const char *const words[] = {"0", "1", "off", "on", "false", "true", "no", "yes"};
  for (int n = 0; n < 8; n++) {
    if (strcasecmp(word, words[n]) == 0) return n % 2;
  }
  return -1;
}

static inline void set_switch(const flag *found, bool is_on) {
  const char *meaning = is_on ? found->on : found->off;
  if (found->is_on) *found->is_on = is_on;
  if (meaning) *found->text = meaning;
}

static inline void set_flag(const flag *found, const char *value, bool is_variable) {
  enum { MOST = 1 << 30 };
  char *end = NULL;
  double number = strtod(value, &end);
  bool is_valid = end != value && !*end && number >= found->least && number <= MOST;
  if (found->is_on || found->on) {
    if (truth_of(value) < 0) quit(MISUSED, "%s is 1 or 0, not \"%s\"", found->variable, value);
    set_switch(found, truth_of(value));
  } else if (found->text) {
    found->text[found->repeats ? (*found->repeats)++ : 0] = value;
  } else if (found->real && is_valid) {
    *found->real = number;
  } else if (is_valid && number == (int)number) {
    *found->count = (int)number;
  } else {
    quit(MISUSED, "%s%s takes a %snumber from %d to %d, not \"%s\"", is_variable ? "" : "--",
         is_variable ? found->variable : found->name, found->count ? "whole " : "", found->least,
         MOST, value);
  }
}

static inline void read_variables(const flag *flags) {
  for (const flag *each = flags; each->name; each++) {
    const char *value = each->variable ? getenv(each->variable) : NULL;
    if (value && *value) set_flag(each, value, true);
  }
}

/* Takes --NAME VALUE and --NAME=VALUE. A word that is no flag is the value of --data. */
static inline void read_flags(tn_context *context, const char *usage, const flag *flags, int argc,
                              char **argv) {
  read_variables(flags);
  for (char **words = argv + 1; words < argv + argc; words++) {
    if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) print_help(usage, flags);
    char name[64] = "data";
    const char *value = *words;
    if (strncmp(*words, "--", 2) == 0) {
      snprintf(name, sizeof name, "%.*s", (int)strcspn(*words + 2, "="), *words + 2);
      value = strchr(*words, '=') ? strchr(*words, '=') + 1 : NULL;
    }
    const flag *found = flags;
    while (found->name && strcmp(found->name, name) != 0) found++;
    if (found->is_on || found->on) {
      if (value) quit(MISUSED, "--%s takes no value", name);
      set_switch(found, true);
      continue;
    }
    if (!value) value = *++words;
    if (!value) quit(MISUSED, "--%s is no flag, or lacks its value", name);
    if (found->name) {
      set_flag(found, value, false);
    } else if (tn_set_option(context, name, value) != TN_OK) {
      quit(MISUSED, "%s", tn_error_message(context));
    }
  }
  check(context, tn_read_short_names(context));
}

/* ---- Ranks. Without mpirun there is one, and it has the whole batch. */

typedef struct rows {
  int64_t first, count;
} rows;

static inline bool is_first_rank(void) {
  return tn_world_rank() == 0;
}

/* Returns this rank's part of each batch. */
static inline rows distribute(tn_context *context, tn_module *model, int batch, bool is_sharded) {
  rows own = {0};
  check(context, tn_module_distribute(model, (tn_distribution){.shard_optimizer = is_sharded}));
  check(context, tn_world_split(context, batch, &own.first, &own.count));
  return own;
}

/* ---- Resuming */

static inline void save(tn_context *context, const char *path, tn_checkpoint state) {
  if (path) check(context, tn_checkpoint_save(context, path, state));
}

/* With no file yet, this makes one, so that a path that cannot be written costs no training. */
static inline void resume(tn_context *context, const char *path, tn_checkpoint state) {
  if (path && access(path, F_OK) == 0) {
    check(context, tn_checkpoint_load(context, path, state));
  } else {
    save(context, path, state);
  }
}

/* A number that looks random (SplitMix64's), for choosing batches with no state to save. */
static inline uint64_t scramble(uint64_t number) {
  uint64_t bits = (number + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

/* ---- Progress */

enum { TIMED_STEPS = 1024 };

typedef struct progress {
  int steps, taken;
  double loss; /* smoothed */
  double last_time, shown_time;
  double seconds[TIMED_STEPS]; /* of the latest steps */
} progress;

static inline double seconds_now(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline progress start_progress(int steps) {
  return (progress){.steps = steps, .last_time = seconds_now()};
}

static inline int compare_reals(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline double median_step_seconds(progress bar) {
  int count = bar.taken < TIMED_STEPS ? bar.taken : TIMED_STEPS;
  qsort(bar.seconds, (size_t)count, sizeof(double), compare_reals);
  return count ? bar.seconds[(count - 1) / 2] : NAN;
}

/* Records that `done` steps are behind us. Away from a terminal, it prints ten lines in all. */
static inline void show_progress(progress *bar, int done, double loss) {
  static const char full[] = "==============================";
  const int width = (int)strlen(full);
  double now = seconds_now();
  bar->seconds[bar->taken++ % TIMED_STEPS] = now - bar->last_time;
  bar->last_time = now;
  bar->loss += (loss - bar->loss) / fmin(bar->taken, 20);
  bool is_drawn = has_terminal();
  bool is_due = is_drawn ? now - bar->shown_time > 0.1 : done % ((bar->steps + 9) / 10) == 0;
  if (!is_first_rank() || (!is_due && done < bar->steps)) return;
  bar->shown_time = now;
  double seconds = median_step_seconds(*bar);
  erase_line();
  if (is_drawn) fprintf(stderr, "[%-*.*s] ", width, (int)(1.0 * width * done / bar->steps), full);
  fprintf(stderr, "step %d/%d, loss %.3f, %.0f s left%s", done, bar->steps, bar->loss,
          seconds * (bar->steps - done), is_drawn && done < bar->steps ? "" : "\n");
}

#endif
