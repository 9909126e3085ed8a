/* tenter run: inputs from files, outputs to files or summarised. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"

/* Which input "NAME=FILE" names, or -1. Either part may hold a `=`, so the longest match wins. */
static int named_input(const tn_model *model, const char *assignment) {
  int found = -1;
  size_t longest = 0;
  for (int n = 0; n < tn_model_input_count(model); n++) {
    const char *name = tn_model_input(model, n)->name;
    size_t length = strlen(name);
    if (length < longest || strncmp(assignment, name, length) != 0) continue;
    if (assignment[length] != '=') continue;
    found = n;
    longest = length;
  }
  return found;
}

static outcome load_input(const invocation *call, const char *assignment) {
  int index = named_input(call->model, assignment);
  const tn_port *input = tn_model_input(call->model, index);
  if (!input && (!strchr(assignment, '=') || access(assignment, F_OK) == 0)) {
    return check_runner(call, tn_runner_load_inputs(call->runner, assignment));
  }
  if (input && tn_runner_input(call->runner, index)) {
    return complain(MISUSED, "input \"%s\" is given twice", input->name);
  }
  size_t length = input ? strlen(input->name) : strcspn(assignment, "=");
  char *name = strndup(assignment, length);
  if (!name) return complain(FAILED, "out of memory");
  tn_status status = tn_runner_load_input(call->runner, name, assignment + length + 1);
  free(name);
  return check_runner(call, status);
}

outcome start_runner(invocation *call) {
  call->runner = tn_runner_create(call->model);
  outcome result = call->runner ? DONE : complain(FAILED, "out of memory");
  for (int n = 0; n < call->input_count && result == DONE; n++) {
    result = load_input(call, call->inputs[n]);
  }
  return result;
}

/* With the folders above it. Only the last one's failure matters. */
static outcome create_folder(const char *path) {
  char above[PATH_MAX];
  for (const char *end = path; (end = strchr(end + 1, '/'));) {
    snprintf(above, sizeof above, "%.*s", (int)(end - path), path);
    mkdir(above, 0777);
  }
  if (mkdir(path, 0777) == 0 || errno == EEXIST) return DONE;
  return complain(FAILED, "%s: cannot create the folder: %s", path, strerror(errno));
}

static outcome save_output(const invocation *call, int index) {
  char path[PATH_MAX + sizeof "/output_2147483647.npy"];
  snprintf(path, sizeof path, "%s/output_%d.npy", call->output_dir, index);
  if (check_runner(call, tn_runner_save_output(call->runner, index, path)) != DONE) return FAILED;
  print_name(stdout, path);
  fputs(" is ", stdout);
  return DONE;
}

static void print_items(const invocation *call, int index) {
  const char *name = tn_model_output(call->model, index)->name;
  const tn_array *item;
  int64_t count = 0;
  for (; (item = tn_runner_output_item(call->runner, index, count)); count++) {
    print_heading(stdout, name, item);
    printf(", item %lld\n", (long long)count);
    print_summary(stdout, item);
  }
  if (count > 0) return;
  print_name(stdout, name);
  puts(" is empty");
}

outcome command_run(invocation *call) {
  outcome result = start_runner(call);
  if (result == DONE) result = check_runner(call, tn_runner_run(call->runner));
  if (result == DONE && call->output_dir) result = create_folder(call->output_dir);
  if (result != DONE) return result;
  for (int n = 0; n < tn_model_output_count(call->model); n++) {
    const tn_array *output = tn_runner_output(call->runner, n);
    if (call->output_dir && save_output(call, n) != DONE) return FAILED;
    const tn_port *port = tn_model_output(call->model, n);
    if (port->is_sequence || port->is_optional) {
      print_items(call, n);
      continue;
    }
    print_heading(stdout, port->name, output);
    putchar('\n');
    if (!call->output_dir) print_summary(stdout, output);
  }
  return DONE;
}
