/* The CPU driver among the things that a host process and its machine may do. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/host.h"
#include "support/harness.h"
#include "support/packages.h"

/* AddressSanitizer would otherwise hold on to freed memory. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void) {
  return "quarantine_size_mb=0";
}

static workbench *lookup_bench(arena *memory) {
  workbench *bench = workbench_create(memory);
  bench->settings.device = DEVICE_CPU;
  make_lookup(bench, 0);
  return bench;
}

static void run_lookup(void *state) {
  workbench *bench = state;
  assert_true(lookup_is_right(execution_create(bench->memory, workbench_load(bench)), 999, 0, 0));
}

static void every_architecture_runs_or_is_refused(arena *memory) {
  workbench *bench = lookup_bench(memory);
  unsigned features = target_find(&bench->settings).features;
  const char *names[] = {"generic", "avx2", "avx512", "neon"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    bench->settings.arch = names[i];
    target machine = target_find(&bench->settings);
    assert_string_equal(machine.architecture, names[i]);
    if (machine.features & ~features) {
      assert_raises(run_lookup, bench, TN_ERROR_DEVICE, "this CPU cannot run");
    } else {
      run_lookup(bench);
    }
  }
  bench->settings.arch = "z80";
  assert_raises(run_lookup, bench, TN_ERROR_ARGUMENT, "avx512, avx2, neon, generic");
  device_report own = list_devices(memory, &bench->settings).items[DEVICE_CPU].devices.items[0];
  assert_int_equal(own.machine.features, features);
}

/* The kernel needs libm, libc, the compiler's own library, and all of its scratch memory. */
static void gcc_and_clang_build_kernels_that_call_libraries(arena *memory) {
  const char *compilers[] = {"gcc", "clang"};
  for (int i = 0; i < COUNT_OF(compilers); i++) {
    if (!find_in_folders(memory, getenv("PATH"), compilers[i], X_OK)) continue;
    workbench *bench = lookup_bench(memory);
    bench->settings.cc = compilers[i];
    bench->made.main.steps.items[2].launch.entry_point = add_map_kernel(
        bench, "roundabout", "const float *x,float *y",
        "if (i == 0) __builtin_memset(shared, 0, (4 << 20) - 999 + n);"
        "y[i] = __builtin_fmodf(x[i], 1e6f) + (int)(((__int128)n << 64) / (n + i) >> 70) +"
        "  (long)shared % 128;");
    run_lookup(bench);
  }
}

static void missing_and_broken_compilers_are_explained(arena *memory) {
  workbench *bench = lookup_bench(memory);
  bench->settings.cc = "no-such-compiler";
  assert_raises(run_lookup, bench, TN_ERROR_COMPILER, "Install gcc or clang");
  bench->settings.cc = "true";
  assert_raises(run_lookup, bench, TN_ERROR_COMPILER, "made no library");
  bench->settings.cc = "false";
  assert_raises(run_lookup, bench, TN_ERROR_COMPILER, "failed and printed nothing");
  assert_int_equal(cache_describe(memory, &bench->settings).entries, 0);
}

static void the_host_may_ignore_sigchld_and_no_file_is_left(arena *memory) {
  workbench *bench = lookup_bench(memory);
  const char *temporary = create_private_folder(memory);
  setenv("TMPDIR", temporary, 1);
  signal(SIGCHLD, SIG_IGN);
  run_lookup(bench);
  add_map_kernel(bench, "broken", "float *y", "y[i] = no_such_variable;");
  assert_raises(run_lookup, bench, TN_ERROR_COMPILER, "no_such_variable");
  signal(SIGCHLD, SIG_DFL);
  unsetenv("TMPDIR");
  assert_int_equal(rmdir(temporary), 0);
}

static void run_in_child(void *state) {
  if (!lookup_is_right(state, 50000, 0, 1)) _exit(1);
}

static void a_forked_child_runs_and_frees_a_model(arena *memory) {
  if (dlsym(RTLD_DEFAULT, "__tsan_init"))
    skip(); /* it cannot follow threads started after a fork */
  arena *model = arena_create_child(memory);
  workbench *bench = lookup_bench(model);
  bench->settings.threads = 3;
  execution *state = execution_create(model, workbench_load(bench));
  for (int runs = 0; runs < 2; runs++) {
    assert_true(lookup_is_right(state, 50000, 0, 0));
    pid_t child = fork();
    if (child == 0) {
      if (runs && attempt(run_in_child, state, &(failure){0}) != TN_OK) _exit(2);
      arena_destroy(model);
      _exit(0);
    }
    int status = 1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
  }
  assert_true(lookup_is_right(state, 50000, 0, 2));
}

static void memory_stays_flat_over_many_lengths(arena *memory) {
  execution *state = execution_create(memory, workbench_load(lookup_bench(memory)));
  int64_t settled_bytes = 0;
  for (int run = 0; run < 11000; run++) {
    if (run == 1000) settled_bytes = resident_bytes();
    assert_true(lookup_is_right(state, 1 + 10 * (run * 7 % 200), 0, run));
  }
  assert_true(resident_bytes() - settled_bytes < 256 << 10);
}

static void the_tightest_cgroup_quota_counts(arena *memory) {
  const char *root = create_private_folder(memory);
  const char *membership = format_string(memory, "%s/membership", root);
  const char *folders[] = {"cpu", "pod", "pod/job"};
  const char *files[][2] = {{"pod/job/cpu.max", "max 100000\n"},
                            {"pod/cpu.max", "250000 100000\n"},
                            {"cpu/cpu.cfs_quota_us", "100000\n"},
                            {"cpu/cpu.cfs_period_us", "50000\n"}};
  for (int i = 0; i < COUNT_OF(folders); i++) {
    assert_int_equal(mkdir(format_string(memory, "%s/%s", root, folders[i]), S_IRWXU), 0);
  }
  for (int i = 0; i < COUNT_OF(files); i++) {
    write_file(format_string(memory, "%s/%s", root, files[i][0]), files[i][1]);
  }
  write_file(membership, "3:cpuset:/\n0::/pod/job\n");
  assert_int_equal(cgroup_processors(membership, root), 3);
  write_file(membership, "4:cpu,cpuacct:/docker/seen/from/outside\n0::/pod/job\n");
  assert_int_equal(cgroup_processors(membership, root), 2);
  write_file(membership, "0::/\nnonsense\n");
  assert_int_equal(cgroup_processors(membership, root), 0);
  for (int i = 0; i < COUNT_OF(files); i++) {
    unlink(format_string(memory, "%s/%s", root, files[i][0]));
  }
  for (int i = COUNT_OF(folders) - 1; i >= 0; i--) {
    rmdir(format_string(memory, "%s/%s", root, folders[i]));
  }
}

TEST_MAIN(TEST(every_architecture_runs_or_is_refused),
          TEST(gcc_and_clang_build_kernels_that_call_libraries),
          TEST(missing_and_broken_compilers_are_explained),
          TEST(the_host_may_ignore_sigchld_and_no_file_is_left),
          TEST(a_forked_child_runs_and_frees_a_model), TEST(memory_stays_flat_over_many_lengths),
          TEST(the_tightest_cgroup_quota_counts))
