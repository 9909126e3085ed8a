/* Checkpoints: resuming, other writers' files, damage, mismatches, and saves that do not finish. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "nn/small_network.h"

/* ---- Files */

static int count_files(const char *folder, bool removes) {
  DIR *listing = opendir(folder);
  int count = 0;
  for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));) {
    if (entry->d_type == DT_DIR) continue;
    count++;
    if (removes) unlinkat(dirfd(listing), entry->d_name, 0);
  }
  if (listing) closedir(listing);
  return count;
}

static void remove_folder(void *folder) {
  count_files(folder, true);
  rmdir(folder);
}

/* Moves to a new, empty folder. */
static void start(arena *memory) {
  char *folder = format_string(memory, "%s/tenter-XXXXXX", P_tmpdir);
  assert_non_null(mkdtemp(folder));
  arena_defer(memory, remove_folder, folder);
  assert_int_equal(chdir(folder), 0);
}

static text read_file(arena *memory, const char *path) {
  enum { ROOM = 1 << 16 };
  text content = {.bytes = NEW_ARRAY(memory, char, ROOM)};
  FILE *file = fopen(path, "rb");
  assert_non_null(file);
  content.length = fread(content.bytes, 1, ROOM, file);
  fclose(file);
  return content;
}

static void write_file(const char *path, const char *mode, const void *bytes, size_t size_bytes) {
  FILE *file = fopen(path, mode);
  assert_non_null(file);
  assert_int_equal(fwrite(bytes, 1, size_bytes, file), size_bytes);
  fclose(file);
}

/* The header is given with ' for ". */
static void write_by_hand(arena *memory, const char *header, const void *data, size_t size_bytes) {
  char *json = format_string(memory, "%s", header);
  for (char *quote = NULL; (quote = strchr(json, '\''));) *quote = '"';
  uint64_t length = strlen(json);
  write_file("file", "wb", &length, sizeof length);
  write_file("file", "ab", json, length);
  write_file("file", "ab", data, size_bytes);
}

static void save(const learner *my, const char *path) {
  require_ok(my->context, tn_checkpoint_save(my->context, path, all_of(my)));
}

static void assert_refused(const learner *my, tn_checkpoint into, const char *part) {
  uint64_t before = fingerprint(my);
  assert_int_not_equal(tn_checkpoint_load(my->context, "file", into), TN_OK);
  assert_contains(tn_error_message(my->context), "file: ");
  assert_contains(tn_error_message(my->context), part);
  assert_int_equal(fingerprint(my), before);
}

/* ---- Good files */

static void a_resumed_run_goes_on_bit_for_bit(arena *memory) {
  start(memory);
  learner *whole = new_learner(memory, "reference", 1, 4);
  learner *resumed = new_learner(memory, "reference", 2, 4);
  train_until(whole, 3);
  save(whole, "file");
  train_until(resumed, 1); /* so that its step is traced before the load */
  require_ok(resumed->context, tn_checkpoint_load(resumed->context, "file", all_of(resumed)));
  assert_int_equal(resumed->step, 3);
  assert_true(train_until(whole, 7) == train_until(resumed, 7));
  assert_int_equal(fingerprint(whole), fingerprint(resumed));
}

/* The file holds seed 1's network after three steps. Never write it again. */
static void version_1_still_opens(arena *memory) {
  learner *my = new_learner(memory, "reference", 2, 4);
  const char *path = TESTS_FOLDER "/nn/version_1.safetensors";
  require_ok(my->context, tn_checkpoint_load(my->context, path, all_of(my)));
  assert_int_equal(my->step, 3);
  assert_true(tn_item(tn_module_find(my->net, "last.bias")) == 0x1.6431ep-2);
  assert_true(tn_item(tn_select(tn_module_random_state(my->net), 0, 0)) == 1);
}

/* A module of one vector, [2], under two names. */
static learner *new_pair(arena *memory) {
  learner *my = NEW(memory, learner);
  my->context = new_context(memory, "reference");
  my->net = tn_module_create(my->context, (tn_module_options){0});
  tn_tensor *vector = tn_module_parameter(my->net, "a", tn_zeros(my->context, TN_F32, TN_SHAPE(2)));
  tn_module_parameter(my->net, "\"b\u00e9\"", vector);
  return my;
}

static void assert_loads(const learner *my, bool partial, float first, float second) {
  tn_checkpoint into = {.module = my->net, .partial = partial};
  require_ok(my->context, tn_checkpoint_load(my->context, "file", into));
  float values[2];
  require_ok(my->context, tn_read(tn_module_find(my->net, "a"), values, sizeof values));
  assert_true(values[0] == first && values[1] == second);
}

#define A "'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}"
#define B "'\\'b\\u00e9\\'':"

static void other_writers_files_load_exactly(arena *memory) {
  start(memory);
  learner *my = new_pair(memory);
  for (int padding = 0; padding < 4; padding++) {
    const float values[] = {0.1F, (float)padding};
    write_by_hand(memory, format_string(memory, "{" A "}%*s", padding, ""), values, sizeof values);
    assert_loads(my, false, values[0], values[1]);
  }
  write_by_hand(memory, "{" B "{'dtype':'BF16','shape':[2],'data_offsets':[0,4]}}",
                (const uint16_t[]){0x3fc0, 0xc000}, 4);
  assert_loads(my, false, 1.5F, -2);
  write_by_hand(memory, "{" A "," B "{'dtype':'F32','shape':[2],'data_offsets':[8,16]}}",
                (const float[]){3, 4, 3, 4}, 16);
  assert_loads(my, false, 3, 4);
  write_by_hand(memory, "{" A ",'c':{'dtype':'U8','shape':[0,9],'data_offsets':[0,0]}}",
                (const float[]){5, 6}, 8);
  assert_loads(my, true, 5, 6);
}

/* ---- Bad files */

static void a_bad_header_changes_nothing(arena *memory) {
#define ENTRY(dtype, shape, span) "{'dtype':'" dtype "','shape':" shape ",'data_offsets':" span "}"
  static const struct {
    const char *header;
    size_t data_bytes;
    const char *part;
  } cases[] = {
      {"{" A, 8, "not valid JSON"},
      {"{" A "," A "}", 8, "duplicate"},
      {"[]", 0, "not a safetensors file"},
      {"{}", 0, "\"a\": the file lacks it"},
      {"{" A "}", 7, "\"a\": the file is cut short"},
      {"{" A "}", 9, "1 bytes follow"},
      {"{'a':3}", 0, "\"a\": it has no dtype"},
      {"{'a':" ENTRY("F8_E4M3", "[2]", "[0,2]") "}", 2, "F8_E4M3"},
      {"{'a':" ENTRY("F32", "[-2]", "[0,8]") "}", 8, "not a size"},
      {"{'a':" ENTRY("F32", "[2.0]", "[0,8]") "}", 8, "not a size"},
      {"{'a':" ENTRY("F32", "[2]", "[8,0]") "}", 8, "does not fill"},
      {"{'a':" ENTRY("F32", "[2]", "[0]") "}", 8, "a start and an end"},
      {"{'a':" ENTRY("F32", "[2]", "[4,12]") "}", 12, "a gap"},
      {"{'a':" ENTRY("F32", "[4611686018427387906]", "[0,8]") "}", 8, "does not fill"},
      {"{'a':" ENTRY("F32", "[2]", "[9223372036854775799,9223372036854775807]") "}", 8,
       "cut short"},
      {"{'a':" ENTRY("F32", "[1,1,1,1,1,1,1,1,1,1,2]", "[0,8]") "}", 8, "more than 10 axes"},
      {"{'a':" ENTRY("I32", "[2]", "[0,8]") "}", 8, "has i32 [2], where f32 [2] is needed"},
      {"{'a':" ENTRY("F32", "[2,1]", "[0,8]") "}", 8, "has f32 [2, 1], where"},
      {"{" A ",'c':" ENTRY("F32", "[2]", "[4,12]") "}", 12, "\"c\": it overlaps"},
      {"{" A ",'c':" ENTRY("F32", "[]", "[8,12]") "}", 12, "\"c\": it is in the file, but"},
      {"{" A "," B ENTRY("F32", "[2]", "[8,16]") "}", 16, "differs from \"a\""},
      {"{" A ",'__metadata__':{'n':1}}", 8, "\"n\" is not a string"},
      {"{" A ",'__metadata__':{'tenter.version':'2'}}", 8,
       "version 2, and this Tenter reads up to 1"},
      {"{" A ",'__metadata__':{'tenter.version':''}}", 8, "is damaged"},
  };
  start(memory);
  learner *my = new_pair(memory);
  tn_checkpoint into = {.module = my->net};
  assert_refused(my, into, "No such file");
  for (int n = 0; n < COUNT_OF(cases); n++) {
    write_by_hand(memory, cases[n].header, (const float[]){1, 2, 3, 4}, cases[n].data_bytes);
    assert_refused(my, into, cases[n].part);
  }
  write_file("file", "wb", "\xff\xff\xff\xff\xff\xff\xff\xff{}", 10);
  assert_refused(my, into, "cut short");
  write_file("file", "wb", "\0\0\0\4\0\0\0\0{}", 10);
  assert_int_equal(truncate("file", 1 << 27), 0);
  assert_refused(my, into, "may have 33554432");
  write_file("file", "wb", "PK\3\4 and so on", 14);
  assert_refused(my, into, "torch.save");
}

static void a_cut_or_a_flipped_bit_changes_nothing(arena *memory) {
  start(memory);
  learner *saver = new_learner(memory, "reference", 1, 4);
  learner *my = new_learner(memory, "reference", 2, 4);
  train_until(saver, 2);
  save(saver, "good");
  text good = read_file(memory, "good");
  for (size_t length = 0; length < good.length; length += 97) {
    write_file("file", "wb", good.bytes, length);
    assert_refused(my, all_of(my), length ? "cut short" : "empty");
  }
  uint64_t header_bytes = 0;
  memcpy(&header_bytes, good.bytes, sizeof header_bytes);
  for (size_t at = sizeof header_bytes + header_bytes; at < good.length; at += 7) {
    good.bytes[at] ^= 1;
    write_file("file", "wb", good.bytes, good.length);
    good.bytes[at] ^= 1;
    assert_refused(my, all_of(my), "\": it is damaged");
  }
}

static void another_networks_file_changes_nothing(arena *memory) {
  start(memory);
  learner *my = new_learner(memory, "reference", 1, 4);
  save(new_learner(memory, "reference", 2, 5), "file");
  assert_refused(my, all_of(my), "\"first.weight\": the file has f32 [5, 3], where f32 [4, 3]");

  learner *other = new_learner(memory, "reference", 2, 4);
  save(other, "file");
  tn_optimizer *sgd = tn_optimizer_create(my->net, TN_SGD, (tn_optimizer_options){0});
  assert_refused(my, (tn_checkpoint){my->net, .optimizer = sgd}, "first.weight.exp_avg");
  assert_refused(my, (tn_checkpoint){tn_module_group(my->net, "x"), .partial = false}, "no place");
  require_ok(my->context,
             tn_checkpoint_load(my->context, "file", (tn_checkpoint){.module = my->net}));

  tn_checkpoint weights = {.module = other->net};
  require_ok(other->context, tn_checkpoint_save(other->context, "file", weights));
  assert_refused(my, all_of(my), "give only the module");
}

/* ---- Saves that do not finish. A limit on the size of files stops them half way. */

static void kill_self(int number) {
  (void)number;
  raise(SIGKILL);
}

static int status_of_stopped_save(const learner *my, void (*on_limit)(int)) {
  pid_t child = fork();
  if (child == 0) {
    signal(SIGXFSZ, on_limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
    _exit((int)tn_checkpoint_save(my->context, "file", all_of(my)));
  }
  int status = 0;
  assert_int_equal(waitpid(child, &status, 0), child);
  return status;
}

static void a_failed_or_killed_save_leaves_the_old_file(arena *memory) {
  start(memory);
  learner *my = new_learner(memory, "reference", 1, 4);
  if (strcmp(tn_device_of(tn_module_random_state(my->net)), "cuda") == 0) skip(); /* no fork */
  save(my, "file");
  text old = read_file(memory, "file");
  train_until(my, 1);
  assert_int_equal(WEXITSTATUS(status_of_stopped_save(my, SIG_IGN)), TN_ERROR_FILE);
  assert_int_equal(count_files(".", false), 1);
  assert_int_equal(WTERMSIG(status_of_stopped_save(my, kill_self)), SIGKILL);
  text now = read_file(memory, "file");
  assert_int_equal(now.length, old.length);
  assert_memory_equal(now.bytes, old.bytes, old.length);
}

static void a_save_respects_what_is_at_its_path(arena *memory) {
  start(memory);
  learner *my = new_learner(memory, "reference", 1, 4);
  write_file("file", "wb", "old", 3);
  assert_int_equal(chmod("file", 0600) | symlink("file", "link") | mkfifo("pipe", 0600), 0);
  save(my, "link");
  struct stat about;
  assert_int_equal(stat("file", &about), 0);
  assert_true(about.st_size > 3 && (about.st_mode & 0777) == 0600);
  const char *const unfit[] = {"pipe", ".", "", "missing/file"};
  for (int n = 0; n < COUNT_OF(unfit); n++) {
    assert_int_equal(tn_checkpoint_save(my->context, unfit[n], all_of(my)), TN_ERROR_FILE);
    assert_int_equal(tn_checkpoint_load(my->context, unfit[n], all_of(my)), TN_ERROR_FILE);
  }
  my->counter.name = "\xff";
  assert_int_equal(tn_checkpoint_save(my->context, "file", all_of(my)), TN_ERROR_ARGUMENT);
  assert_int_equal(count_files(".", false), 3);
}

static void any_file_is_read_under_its_own_names(arena *memory) {
  start(memory);
  tn_context *context = new_context(memory, "reference");
  const char *header =
      "{'a.b':{'dtype':'I16','shape':[2],'data_offsets':[0,4]},"
      "'a':{'dtype':'I16','shape':[],'data_offsets':[4,6]}}";
  write_by_hand(memory, header, (int16_t[]){1, 2, 7}, 6);
  tn_module *file = tn_checkpoint_read(context, "file");
  assert_int_equal(tn_module_buffers(file).count, 2);
  assert_string_equal(tn_module_name_of(file, tn_module_find(file, "a.b")), "a.b");
  assert_int_equal(tn_dtype_of(tn_module_find(file, "a.b")), TN_I16);
  tn_tensor *sum = tn_add(tn_module_find(file, "a"), tn_module_find(file, "a.b"));
  tn_module_free(file);
  assert_true(tn_item(tn_sum(sum, TN_ALL_AXES)) == 17);

  write_by_hand(memory, header, (int16_t[]){1, 2}, 4);
  assert_null(tn_checkpoint_read(context, "file"));
  assert_non_null(strstr(tn_error_message(context), "file: "));
  assert_null(tn_checkpoint_read(context, NULL));
  assert_null(tn_checkpoint_read(NULL, "file"));
}

TEST_MAIN(TEST(any_file_is_read_under_its_own_names), TEST(a_resumed_run_goes_on_bit_for_bit),
          TEST(version_1_still_opens), TEST(other_writers_files_load_exactly),
          TEST(a_bad_header_changes_nothing), TEST(a_cut_or_a_flipped_bit_changes_nothing),
          TEST(another_networks_file_changes_nothing),
          TEST(a_failed_or_killed_save_leaves_the_old_file),
          TEST(a_save_respects_what_is_at_its_path))
