/* tenter bench: how long the first answer and the later ones take, and where the time goes. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { FEWEST_RUNS = 5, MOST_RUNS = 10000, MOST_PROFILES = 15 };
static const double seconds_to_fill = 1.0;

/* All the launches of one kernel that have one number of blocks. */
typedef struct kernel_row {
  const char *name;
  int64_t blocks;
  int launches;
  double seconds;
  double flops, bytes, roofline_seconds, estimated_seconds;
} kernel_row;

typedef struct measurement {
  bool has_guessed_lengths; /* for the dynamic axes of random inputs */
  double first_answer_seconds;
  int runs;
  double median_seconds, least_seconds; /* on data that stays on the device */
  double end_to_end_seconds;
  kernel_row *rows;
  int row_count;
} measurement;

static int ascending(const void *a, const void *b) {
  double left = *(const double *)a, right = *(const double *)b;
  return (left > right) - (left < right);
}

/* Leaves the values sorted. */
static double median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, ascending);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

typedef tn_status timer(tn_runner *runner, double *seconds);

static tn_status time_whole_run(tn_runner *runner, double *seconds) {
  double start = seconds_now();
  tn_status status = tn_runner_run(runner);
  *seconds = seconds_now() - start;
  return status;
}

static outcome time_runs(const invocation *call, timer *time_one, measurement *found) {
  double *seconds = calloc((size_t)found->runs, sizeof *seconds);
  if (!seconds) return complain(FAILED, "out of memory");
  tn_status status = TN_OK;
  for (int n = 0; n < found->runs && status == TN_OK; n++) {
    status = time_one(call->runner, &seconds[n]);
  }
  found->median_seconds = median(seconds, found->runs);
  found->least_seconds = seconds[0];
  free(seconds);
  return check_runner(call, status);
}

static outcome measure(const invocation *call, measurement *found) {
  double first = 0, warm = 0;
  tn_status status = time_whole_run(call->runner, &first);
  if (status == TN_ERROR_ARGUMENT && found->has_guessed_lengths) {
    erase_progress();
    return complain(FAILED, "%s (bench guessed the lengths of dynamic axes; set them with --dim)",
                    tn_runner_error_message(call->runner));
  }
  if (status == TN_OK) status = time_whole_run(call->runner, &warm);
  if (check_runner(call, status) != DONE) return FAILED;
  found->first_answer_seconds = call->load_seconds + first;
  found->runs = warm * MOST_RUNS < seconds_to_fill ? MOST_RUNS : (int)(seconds_to_fill / warm);
  if (found->runs < FEWEST_RUNS) found->runs = FEWEST_RUNS;
  if (call->runs) found->runs = call->runs;

  if (time_runs(call, time_whole_run, found) != DONE) return FAILED;
  found->end_to_end_seconds = found->median_seconds;
  bool moves_data = tn_runner_count(call->runner, TN_COUNT_TRANSFER_BYTES) > 0;
  return moves_data ? time_runs(call, tn_runner_time, found) : DONE;
}

/* ---- The profile */

static int by_kernel(const void *a, const void *b) {
  const kernel_row *left = a, *right = b;
  int order = strcmp(left->name, right->name);
  return order ? order : (left->blocks > right->blocks) - (left->blocks < right->blocks);
}

static int slowest_first(const void *a, const void *b) {
  return ascending(&((const kernel_row *)b)->seconds, &((const kernel_row *)a)->seconds);
}

static void add_row(kernel_row *to, const kernel_row *added) {
  to->launches += added->launches;
  to->seconds += added->seconds;
  to->flops += added->flops;
  to->bytes += added->bytes;
  to->roofline_seconds += added->roofline_seconds;
  to->estimated_seconds += added->estimated_seconds;
}

static double per_second(const kernel_row *row, double amount) {
  return row->seconds > 0 ? amount / row->seconds : 0;
}

/* From a row for each launch to a row for each kernel. */
static void merge_rows(measurement *found) {
  kernel_row *rows = found->rows;
  qsort(rows, (size_t)found->row_count, sizeof *rows, by_kernel);
  int kept = 0;
  for (int n = 0; n < found->row_count; n++) {
    if (kept && by_kernel(&rows[kept - 1], &rows[n]) == 0) {
      add_row(&rows[kept - 1], &rows[n]);
    } else {
      rows[kept++] = rows[n];
    }
  }
  found->row_count = kept;
  qsort(rows, (size_t)kept, sizeof *rows, slowest_first);
}

static outcome profile(const invocation *call, measurement *found) {
  int launches = (int)tn_runner_count(call->runner, TN_COUNT_LAUNCHES);
  int repeats = found->runs < MOST_PROFILES ? found->runs : MOST_PROFILES;
  found->rows = calloc((size_t)launches + 1, sizeof *found->rows);
  double(*seconds)[MOST_PROFILES] = calloc((size_t)launches + 1, sizeof *seconds);
  outcome result = found->rows && seconds ? DONE : complain(FAILED, "out of memory");
  for (int repeat = 0; found->rows && seconds && repeat < repeats && result == DONE; repeat++) {
    result = check_runner(call, tn_runner_profile(call->runner));
    const tn_launch *timed;
    for (int n = 0; n < launches && (timed = tn_runner_launch(call->runner, n)); n++) {
      seconds[n][repeat] = timed->seconds;
      found->rows[n] = (kernel_row){timed->kernel,
                                    timed->blocks,
                                    1,
                                    median(seconds[n], repeat + 1),
                                    timed->flops,
                                    timed->bytes,
                                    timed->roofline_seconds,
                                    timed->estimated_seconds};
      found->row_count = n + 1;
    }
  }
  free(seconds);
  if (found->row_count) merge_rows(found);
  return result;
}

/* ---- Printing */

static void print_profile(const measurement *found) {
  double total = 0;
  for (int n = 0; n < found->row_count; n++) total += found->rows[n].seconds;
  printf("\n%10s %6s %9s %10s %8s %10s %9s %7s %8s  %s\n", "ms", "share", "launches", "us each",
         "blocks", "estimate", "GFLOP/s", "GB/s", "roofline", "kernel");
  for (int n = 0; n < found->row_count; n++) {
    const kernel_row *row = &found->rows[n];
    printf("%10.4f %5.1f%% %9d %10.1f %8" PRId64 " %10.1f %9.1f %7.1f %7.0f%%  %s\n",
           1e3 * row->seconds, total > 0 ? 100 * row->seconds / total : 0, row->launches,
           1e6 * row->seconds / row->launches, row->blocks,
           1e6 * row->estimated_seconds / row->launches, per_second(row, 1e-9 * row->flops),
           per_second(row, 1e-9 * row->bytes), per_second(row, 100 * row->roofline_seconds),
           row->name);
  }
}

static void print_for_people(const invocation *call, const measurement *found) {
  const tn_runner *runner = call->runner;
  for (int n = 0; n < tn_model_input_count(call->model); n++) {
    fputs("input         ", stdout);
    print_heading(stdout, tn_model_input(call->model, n)->name, tn_runner_input(runner, n));
    putchar('\n');
  }
  printf("first answer  %.3f s, with loading and %s\n", found->first_answer_seconds,
         tn_runner_count(runner, TN_COUNT_SOURCES_BUILT) ? "compiling" : "nothing to compile");
  printf("each run      %.4f ms, the median of %d; at best %.4f ms\n", 1e3 * found->median_seconds,
         found->runs, 1e3 * found->least_seconds);
  if (tn_runner_count(runner, TN_COUNT_TRANSFER_BYTES)) {
    printf("end to end    %.4f ms, with transfers\n", 1e3 * found->end_to_end_seconds);
  }
  printf("kernels       %" PRId64 "\n", tn_runner_count(runner, TN_COUNT_LAUNCHES));
  printf("memory        %.3f MB of activations, %.3f MB of weights\n",
         1e-6 * (double)tn_runner_count(runner, TN_COUNT_ACTIVATION_BYTES),
         1e-6 * (double)tn_runner_count(runner, TN_COUNT_WEIGHT_BYTES));
  if (call->wants_profile) print_profile(found);
}

static void print_json_inputs(const invocation *call) {
  fputs(", \"inputs\": {", stdout);
  for (int n = 0; n < tn_model_input_count(call->model); n++) {
    const tn_array *input = tn_runner_input(call->runner, n);
    if (n) fputs(", ", stdout);
    print_json_string(stdout, tn_model_input(call->model, n)->name);
    fputs(": [", stdout);
    for (int axis = 0; axis < input->rank; axis++) {
      printf("%s%" PRId64, axis ? ", " : "", input->shape[axis]);
    }
    putchar(']');
  }
  putchar('}');
}

static void print_json_profile(const measurement *found) {
  fputs(", \"profile\": [", stdout);
  for (int n = 0; n < found->row_count; n++) {
    const kernel_row *row = &found->rows[n];
    printf("%s{\"kernel\": ", n ? ", " : "");
    print_json_string(stdout, row->name);
    printf(", \"launches\": %d, \"blocks\": %" PRId64 ", \"ms\": %.6f", row->launches, row->blocks,
           1e3 * row->seconds);
    printf(
        ", \"estimated_ms\": %.6f, \"gflops\": %.3f, \"gbytes_per_second\": %.3f, "
        "\"roofline_share\": %.4f}",
        1e3 * row->estimated_seconds, per_second(row, 1e-9 * row->flops),
        per_second(row, 1e-9 * row->bytes), per_second(row, row->roofline_seconds));
  }
  putchar(']');
}

static void print_json(const invocation *call, const measurement *found) {
  static const struct {
    const char *key;
    tn_counter counter;
  } counts[] = {{"kernels", TN_COUNT_LAUNCHES},
                {"peak_bytes", TN_COUNT_ACTIVATION_BYTES},
                {"weight_bytes", TN_COUNT_WEIGHT_BYTES},
                {"sources_built", TN_COUNT_SOURCES_BUILT}};
  fputs("{\"model\": ", stdout);
  print_json_string(stdout, call->operand);
  print_json_inputs(call);
  printf(", \"compile_s\": %.6f, \"runs\": %d", found->first_answer_seconds, found->runs);
  printf(", \"median_ms\": %.6f, \"min_ms\": %.6f, \"end_to_end_ms\": %.6f",
         1e3 * found->median_seconds, 1e3 * found->least_seconds, 1e3 * found->end_to_end_seconds);
  for (int n = 0; n < COUNT_OF(counts); n++) {
    printf(", \"%s\": %" PRId64, counts[n].key, tn_runner_count(call->runner, counts[n].counter));
  }
  if (call->wants_profile) print_json_profile(found);
  puts("}");
}

static bool lacks_lengths(const invocation *call) {
  const tn_port *input;
  for (int n = 0; (input = tn_model_input(call->model, n)); n++) {
    for (int axis = 0; axis < input->rank && !tn_runner_input(call->runner, n); axis++) {
      if (input->axes[axis].min != input->axes[axis].max) return true;
    }
  }
  return false;
}

outcome command_bench(invocation *call) {
  measurement found = {0};
  outcome result = start_runner(call);
  found.has_guessed_lengths = lacks_lengths(call);
  if (result == DONE) result = check_runner(call, tn_runner_invent_inputs(call->runner));
  if (result == DONE) result = measure(call, &found);
  if (result == DONE && call->wants_profile) result = profile(call, &found);
  if (result == DONE) (call->wants_json ? print_json : print_for_people)(call, &found);
  free(found.rows);
  return result;
}
