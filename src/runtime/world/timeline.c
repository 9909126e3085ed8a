#include "runtime/world/timeline.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MOST_RUNS = 1000 };

static const char ENDING[] = "\n]}\n";

static struct {
  FILE *file;
  int rank, runs;
} timeline;

/* Each addition goes over the ending of the last. A full disk only ends the timeline. */
static void add_text(const text *added) {
  bool is_written = fprintf(timeline.file, "%s%s", text_string(added), ENDING) > 0 &&
                    fseek(timeline.file, -(long)strlen(ENDING), SEEK_CUR) == 0;
  if (is_written && timeline.runs < MOST_RUNS) return;
  fclose(timeline.file);
  timeline.file = NULL;
}

void timeline_open(const char *path, int rank, arena *scratch) {
  static const char *const names[] = {"kernels", "waits", "collectives"};
  if (!*path) return;
  path = format_string(scratch, "%s.%d.json", path, rank);
  timeline.rank = rank;
  timeline.file = fopen(path, "we");
  if (!timeline.file) raise_error(TN_ERROR_FILE, "%s: %s", path, strerror(errno));
  text out = {.memory = scratch};
  text_append(&out, "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [");
  for (int n = 0; n < COUNT_OF(names); n++) {
    text_print(&out,
               "%s\n{\"name\": \"thread_name\", \"ph\": \"M\", \"pid\": %d, \"tid\": %d, "
               "\"args\": {\"name\": \"%s\"}}",
               n ? "," : "", rank, TRACK_KERNELS + n, names[n]);
  }
  add_text(&out);
}

bool timeline_is_open(void) {
  return timeline.file;
}

void timeline_add_run(timed_spans spans, arena *scratch) {
  text out = {.memory = scratch};
  FOR_EACH (next, spans) {
    text_print(&out,
               ",\n{\"name\": \"%s\", \"ph\": \"X\", \"pid\": %d, \"tid\": %d, \"ts\": %s, "
               "\"dur\": %s, \"args\": {\"run\": %d, \"bytes\": %" PRId64 "}}",
               next->name, timeline.rank, (int)next->on,
               real_string(scratch, "%.1f", 1e6 * next->start_seconds),
               real_string(scratch, "%.1f", 1e6 * next->seconds), timeline.runs, next->size_bytes);
  }
  timeline.runs++;
  add_text(&out);
}
