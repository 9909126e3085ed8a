#include "runtime/processors.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/integer.h"

/* The first two numbers in a file; 0 for each that is not there. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
  char path[PATH_MAX], line[64] = "";
  int length = snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = length < (int)sizeof path ? fopen(path, "re") : NULL;
  if (file) {
    if (!fgets(line, sizeof line, file)) line[0] = '\0';
    fclose(file);
  }
  char *rest;
  numbers[0] = strtoll(line, &rest, 10);
  numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t quota_in(const char *folder, bool is_unified) {
  int64_t quota[2], period[2];
  read_numbers(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
  if (quota[0] <= 0) return INT_MAX;
  period[0] = quota[1];
  if (!is_unified) read_numbers(folder, "cpu.cfs_period_us", period);
  return period[0] > 0 ? ceil_divide(quota[0], period[0]) : INT_MAX;
}

static bool lists_cpu(const char *controllers) {
  for (const char *at = controllers; (at = strstr(at, "cpu")); at++) {
    if ((at == controllers || at[-1] == ',') && (at[3] == ',' || at[3] == '\0')) return true;
  }
  return false;
}

/* A line is "id:controllers:path". It names no controllers in the unified hierarchy. */
static int64_t quota_of_group(char *line, const char *root) {
  strsep(&line, ":");
  const char *controllers = strsep(&line, ":"), *group = strsep(&line, "\n");
  if (!group) return INT_MAX;
  bool is_unified = controllers[0] == '\0';
  if (!is_unified && !lists_cpu(controllers)) return INT_MAX;
  char folder[PATH_MAX];
  if (snprintf(folder, sizeof folder, "%s%s%s/", root, is_unified ? "" : "/cpu", group) >=
      (int)sizeof folder) {
    return INT_MAX;
  }
  int64_t tightest = INT_MAX;
  for (char *slash; (slash = strrchr(folder + strlen(root), '/'));) {
    *slash = '\0';
    tightest = smaller(tightest, quota_in(folder, is_unified));
  }
  return tightest;
}

int cgroup_processors(const char *membership, const char *root) {
  FILE *file = fopen(membership, "re");
  if (!file) return 0;
  int64_t tightest = INT_MAX;
  char line[PATH_MAX];
  while (fgets(line, sizeof line, file)) tightest = smaller(tightest, quota_of_group(line, root));
  fclose(file);
  return tightest == INT_MAX ? 0 : (int)tightest;
}

int usable_processors(void) {
  cpu_set_t allowed;
  bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  int64_t count = has_mask ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  int quota = cgroup_processors("/proc/self/cgroup", "/sys/fs/cgroup");
  return (int)clamp(count, 1, quota > 0 ? quota : INT_MAX);
}
