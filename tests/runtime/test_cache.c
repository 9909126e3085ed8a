#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/cache.h"
#include "runtime/host.h"
#include "support/harness.h"
#include "support/packages.h"

enum { UNITS = 3 };

static workbench *lookup_bench(arena *memory) {
  workbench *bench = workbench_create(memory);
  bench->settings.device = DEVICE_CPU;
  make_lookup(bench, 1);
  return bench;
}

static int count_hits(workbench *bench) {
  const binary *binaries = workbench_build(bench);
  int hits = 0;
  for (int unit = 0; unit < UNITS; unit++) hits += binaries[unit].was_cached;
  return hits;
}

static bool runs_right(workbench *bench) {
  return lookup_is_right(execution_create(bench->memory, workbench_load(bench)), 200, 1, 0);
}

static void damaged_entries_are_rebuilt_and_running_code_is_unharmed(arena *memory) {
  workbench *bench = lookup_bench(memory);
  assert_int_equal(count_hits(bench), 0);
  execution *running = execution_create(memory, workbench_load(bench));
  const binary *binaries = workbench_build(bench);
  assert_int_equal(truncate(binaries[0].cache_path, 0), 0);
  assert_int_equal(truncate(binaries[1].cache_path, (off_t)binaries[1].size_bytes / 2), 0);
  assert_int_equal(pwrite(open_in(memory, binaries[2].cache_path, O_WRONLY), "?!", 2, 700), 2);
  assert_true(lookup_is_right(running, 200, 1, 0));
  assert_int_equal(count_hits(bench), 0);
  assert_int_equal(rename(binaries[0].cache_path, binaries[1].cache_path), 0);
  assert_int_equal(count_hits(bench), 1);
  assert_int_equal(count_hits(bench), UNITS);
  assert_true(runs_right(bench));
}

static void the_key_covers_source_compiler_and_target(arena *memory) {
  workbench *bench = lookup_bench(memory);
  bench->settings.cc = format_string(memory, "%s/my cc; $x", create_private_folder(memory));
  write_file(bench->settings.cc, "#!/bin/sh\nexec cc \"$@\"\n");
  assert_int_equal(chmod(bench->settings.cc, S_IRWXU), 0);
  assert_int_equal(count_hits(bench), 0);
  bench->settings.threads = 3;
  assert_int_equal(count_hits(bench), UNITS);
  bench->made.sources.items[0] = format_string(memory, "%s ", bench->made.sources.items[0]);
  assert_int_equal(count_hits(bench), UNITS - 1);
  write_file(bench->settings.cc, "#!/bin/sh\n# a new release\nexec cc \"$@\"\n");
  assert_int_equal(count_hits(bench), 0);
  if (target_find(&bench->settings).features == 0) return;
  bench->settings.arch = "generic";
  assert_int_equal(count_hits(bench), 0);
}

static void exit_by_result(void *bench) {
  _exit(runs_right(bench) ? 0 : 1);
}

static void four_processes_fill_one_cache(arena *memory) {
  workbench *bench = lookup_bench(memory);
  for (int i = 0; i < 4; i++) {
    if (fork() != 0) continue;
    attempt(exit_by_result, bench, &(failure){0});
    _exit(2);
  }
  for (int i = 0, status = 1; i < 4; i++) {
    assert_true(wait(&status) > 0);
    assert_int_equal(status, 0);
  }
  assert_int_equal(cache_describe(memory, &bench->settings).entries, UNITS);
  assert_int_equal(count_hits(bench), UNITS);
}

static void a_cache_that_is_off_or_unwritable_only_costs_time(arena *memory) {
  workbench *bench = lookup_bench(memory);
  bench->settings.cache_limit_mb = 0;
  assert_true(runs_right(bench));
  assert_int_equal(cache_describe(memory, &bench->settings).entries, 0);
  const char *file = format_string(memory, "%s/file", bench->settings.cache_dir);
  write_file(file, "not a folder");
  bench->settings.cache_dir = format_string(memory, "%s/cache", file);
  bench->settings.cache_limit_mb = INT64_MAX;
  assert_true(runs_right(bench));
  assert_int_equal(count_hits(bench), 0);
  assert_int_equal(cache_clear(memory, &bench->settings).entries, 0);
}

static void the_least_recently_used_entries_go(arena *memory) {
  enum { ENTRY_BYTES = 300 << 10 };
  options settings = workbench_create(memory)->settings;
  settings.cache_limit_mb = 1;
  cache store = cache_open(memory, &settings);
  binary code = {.bytes = NEW_ARRAY(memory, char, ENTRY_BYTES), .size_bytes = ENTRY_BYTES};
  for (uint64_t i = 0; i < 5; i++) {
    struct timespec then = {.tv_sec = 1000 + (time_t)i};
    const char *path = cache_put(memory, &store, (digest){i, 0}, &code);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
  }
  assert_non_null(cache_find(memory, &store, (digest){0, 0}).bytes);
  cache_trim(memory, &store);
  for (uint64_t i = 0; i < 5; i++) {
    assert_int_equal(cache_find(memory, &store, (digest){i, 0}).was_cached, i == 0 || i >= 3);
  }
}

static void the_folder_is_private_and_clearing_spares_other_files(arena *memory) {
  options settings = workbench_create(memory)->settings;
  settings.cache_dir = format_string(memory, "%s/new", settings.cache_dir);
  cache store = cache_open(memory, &settings);
  const char *entry = cache_put(memory, &store, (digest){1, 2}, &(binary){.bytes = "x", 1});
  struct stat status;
  assert_int_equal(stat(settings.cache_dir, &status), 0);
  assert_int_equal(status.st_mode & 0777, 0700);
  const char *others[] = {format_string(memory, "%s/notes.tenter", settings.cache_dir),
                          format_string(memory, "%s.txt", entry)};
  for (int i = 0; i < COUNT_OF(others); i++) write_file(others[i], "mine");
  cache_report held = cache_describe(memory, &settings);
  cache_report cleared = cache_clear(memory, &settings);
  assert_int_equal(held.entries, 1);
  assert_int_equal(cleared.entries, 1);
  assert_int_equal(cleared.size_bytes, held.size_bytes);
  for (int i = 0; i < COUNT_OF(others); i++) assert_int_equal(unlink(others[i]), 0);
  assert_int_equal(rmdir(settings.cache_dir), 0);
}

TEST_MAIN(TEST(damaged_entries_are_rebuilt_and_running_code_is_unharmed),
          TEST(the_key_covers_source_compiler_and_target), TEST(four_processes_fill_one_cache),
          TEST(a_cache_that_is_off_or_unwritable_only_costs_time),
          TEST(the_least_recently_used_entries_go),
          TEST(the_folder_is_private_and_clearing_spares_other_files))
