/* ---- Sizes */

#define PORT_NAME(input) Prefix_about.inputs[input].name

static int64_t length_of(const tnx_array *inputs, int input, int axis) {
  const int64_t *shape = inputs[input].shape;
  return shape ? shape[axis] : Prefix_about.inputs[input].axes[axis].min;
}

static tnx_status check_bounds(Prefix_instance *self, const tnx_array *inputs, int input) {
  for (int n = 0; n < Prefix_about.inputs[input].rank; n++) {
    const tnx_axis *axis = &Prefix_about.inputs[input].axes[n];
    if (!inputs[input].shape && axis->min != axis->max) {
      return fail(self, TNX_ERROR_ARGUMENT, "input \"%s\" needs a shape", PORT_NAME(input));
    }
    long long length = length_of(inputs, input, n);
    if (length >= axis->min && length <= axis->max) continue;
    bool is_short = length < axis->min;
    return fail(self, TNX_ERROR_ARGUMENT,
                "input \"%s\": axis %lld is %lld, and the export takes %s%lld", PORT_NAME(input),
                (long long)n, length,
                !axis->name ? ""
                : is_short  ? "at least "
                            : "at most ",
                (long long)(is_short ? axis->min : axis->max));
  }
  return TNX_OK;
}

/* Works out the values that the steps use. Those that steps assign start at 0. */
static tnx_status bind_sizes(Prefix_instance *self, const program *plan, const tnx_array *inputs) {
  if (!inputs && PREFIX_INPUT_COUNT > 0) return fail(self, TNX_ERROR_ARGUMENT, "no inputs");
  for (int input = 0; input < PREFIX_INPUT_COUNT; input++) TRY(check_bounds(self, inputs, input));
  for (int n = 0; n < SIZE_COUNT; n++) {
    int64_t size = length_of(inputs, SIZE_SOURCES[n].input, SIZE_SOURCES[n].axis);
    self->has_moved |= size != self->numbers[n];
    self->numbers[n] = size;
  }
  for (int n = SIZE_COUNT; n < VALUE_COUNT; n++) self->numbers[n] = 0;
  plan->compute_values(self->numbers);
  const amount *next = plan->lengths;
  for (int input = 0; input < PREFIX_INPUT_COUNT; input++) {
    for (int axis = 0; axis < Prefix_about.inputs[input].rank; axis++) {
      long long given = length_of(inputs, input, axis), wanted = value_of(self, *next++);
      const char *name = Prefix_about.inputs[input].axes[axis].name;
      if (given == wanted || !name) continue;
      return fail(self, TNX_ERROR_ARGUMENT, "input \"%s\": axis \"%s\" is %lld, but %lld elsewhere",
                  PORT_NAME(input), name, given, wanted);
    }
  }
  return TNX_OK;
}

/* ---- Memory */

#define VARIABLE_BYTES VARIABLE_OFFSETS[PREFIX_VARIABLE_COUNT]

/* What a given arena loses to alignment and to the variables. */
#define SET_ASIDE_BYTES (ALIGNMENT + (USES_GPU ? 0 : VARIABLE_BYTES))

static void let_go(Prefix_instance *self, tnx_block *held, region where) {
  (void)self;
  if (held->bytes) release(self, *held, where);
  *held = (tnx_block){0};
}

/* The first `kept_bytes` stay as they are. */
static tnx_status reserve(Prefix_instance *self, tnx_block *held, region where, int64_t size_bytes,
                          int64_t kept_bytes) {
  if (held->bytes && (uint64_t)size_bytes <= held->size_bytes) return TNX_OK;
  if (where == IN_ARENA && self->has_given_arena) {
    return fail(self, TNX_ERROR_MEMORY, "the arena is too small: these inputs need %s%lld bytes",
                self->program->late_bytes ? "at least " : "",
                (long long)plus(size_bytes, SET_ASIDE_BYTES));
  }
  self->has_moved = true;
  if (kept_bytes == 0) let_go(self, held, where);
  tnx_block made = {0};
  if (size_bytes >= PTRDIFF_MAX / 4 ||
      !allocate(self, &made, where, (size_t)(size_bytes + kept_bytes))) {
    return fail(self, TNX_ERROR_MEMORY, "out of memory: %lld bytes are needed",
                (long long)size_bytes);
  }
  if (kept_bytes > 0) __builtin_memcpy(made.bytes, held->bytes, (size_t)kept_bytes);
  let_go(self, held, where);
  *held = made;
  return TNX_OK;
}

static tnx_status take_arena(Prefix_instance *self, const tnx_options *options) {
  if (!options->arena) {
    return HAS_SYSTEM ? TNX_OK : fail(self, TNX_ERROR_ARGUMENT, "this export needs an arena");
  }
  if (options->arena_bytes < (size_t)SET_ASIDE_BYTES) {
    return fail(self, TNX_ERROR_MEMORY, "the arena is too small for any run");
  }
  char *start = (char *)options->arena + (-(uintptr_t)options->arena & (ALIGNMENT - 1));
  if (!USES_GPU) self->variables = (tnx_block){start, (size_t)VARIABLE_BYTES};
  self->arena = (tnx_block){start + self->variables.size_bytes,
                            options->arena_bytes - (size_t)SET_ASIDE_BYTES};
  self->has_given_arena = true;
  return TNX_OK;
}

/* The variables' first values are at the start of the weights. */
static tnx_status fill_device(Prefix_instance *self) {
  const char *first_values = self->weights;
  TRY(place_weights(self));
  if (PREFIX_VARIABLE_COUNT == 0) return TNX_OK;
  TRY(reserve(self, &self->variables, IN_VARIABLES, VARIABLE_BYTES, 0));
  return copy_now(self, self->variables.bytes, first_values, (size_t)VARIABLE_BYTES, false);
}

/* ---- Running */

static tnx_status check_data(Prefix_instance *self, const tnx_array *inputs) {
  for (int input = 0; input < PREFIX_INPUT_COUNT; input++) {
    bool is_empty = false;
    for (int axis = 0; axis < Prefix_about.inputs[input].rank; axis++) {
      is_empty |= length_of(inputs, input, axis) == 0;
    }
    uintptr_t place = (uintptr_t)inputs[input].data - (uintptr_t)self->arena.bytes;
    if (is_empty || (inputs[input].data && place >= self->arena.size_bytes)) continue;
    return fail(self, TNX_ERROR_ARGUMENT, "input \"%s\" %s", PORT_NAME(input),
                inputs[input].data ? "lies in the arena, which a run overwrites; copy it first"
                                   : "has no data");
  }
  return TNX_OK;
}

/* A record is a flag, and the index that was out of range. */
static tnx_status check_faults(const errand *job, const step *check) {
  const char *records = resolve(job, check->operands[0]).address;
  for (int n = 0; n < check->count; n++) {
    const fault_site *site = &job->self->program->fault_sites[check->code + n];
    long long record[2];
    __builtin_memcpy(record, records + (size_t)n * sizeof record, sizeof record);
    if (!record[0]) continue;
    return fail(job->self, TNX_ERROR_ARGUMENT,
                "%s: index %lld is out of range for an axis of length %lld", site->where, record[1],
                (long long)value_of(job->self, site->limit));
  }
  return TNX_OK;
}

static tnx_status begin_work(errand *job, int64_t size_bytes) {
  Prefix_instance *self = job->self;
  int64_t all_bytes = plus(job->top, size_bytes);
  TRY(USES_GPU ? reserve(self, &self->device_arena, IN_WORK, size_bytes, 0)
               : reserve(self, &self->arena, IN_ARENA, all_bytes, job->top));
  job->work = USES_GPU ? self->device_arena.bytes : self->arena.bytes + job->top;
  if (job->watch) {
    int64_t active_bytes = all_bytes - (USES_GPU ? 0 : after(0, self->program->shared_bytes));
    job->watch->activation_bytes = larger(job->watch->activation_bytes, active_bytes);
  }
  return TNX_OK;
}

static void set_value(errand *job, int number, int64_t value) {
  job->self->numbers[number] = value;
  job->self->program->compute_values(job->self->numbers);
  job->self->has_moved = job->has_set_values = true;
}

/* Its room at least doubles, so the rooms that it leaves behind add up to less than its own. */
static tnx_status grow_cell(errand *job, int number, int64_t size_bytes) {
  Prefix_instance *self = job->self;
  int64_t offset = self->numbers[number], room = self->numbers[number + 1], start = job->top;
  if (size_bytes <= room) return TNX_OK;
  job->top = after(start, larger(size_bytes, 2 * room));
  TRY(reserve(self, &self->arena, IN_ARENA, job->top, start));
  __builtin_memcpy(self->arena.bytes + start, self->arena.bytes + offset, (size_t)room);
  self->numbers[number + 1] = job->top - start;
  set_value(job, number, start);
  return TNX_OK;
}

static tnx_status act_on_host(errand *job, const step *now, const step **next) {
  Prefix_instance *self = job->self;
  int64_t count = value_of(self, now->count);
  bool holds = value_of(self, now->guard) >= 0;
  argument first = now->operands ? resolve(job, now->operands[0]) : (argument){0};
  switch (now->does) {
    case BEGIN: return begin_work(job, count);
    case CHECK: return check_faults(job, now);
    case GROW: return grow_cell(job, now->code, count);
    case REQUIRE:
      if (holds) break;
      return fail(self, TNX_ERROR_UNSUPPORTED,
                  "these sizes break what the export assumes, %s; if the model allows them, export "
                  "it with them fixed",
                  now->name);
    case SET:
      if (now->operands[0].where == IN_ARENA) __builtin_memmove(&first, first.address, 8);
      set_value(job, now->code, first.size);
      break;
    case MOVE:
      if (count <= 0) break;
      __builtin_memmove(first.address, resolve(job, now->operands[1]).address, (size_t)count);
      break;
    case JUMP:
      if (holds) *next = self->program->steps + now->code;
      break;
    case LAUNCH:
    case COPY:
    case ZERO: break;
  }
  return TNX_OK;
}

static tnx_status replay(errand *job) {
  Prefix_instance *self = job->self;
  const program *plan = self->program;
  TRY(reserve(self, &self->arena, IN_ARENA, value_of(self, plan->usual_bytes), 0));
  job->top = value_of(self, plan->fixed_bytes);
  for (const step *next = plan->steps, *end = next + plan->step_count; next < end;) {
    const step *first = next;
    for (; next < end && next->does < BEGIN; next++) {
      if (job->watch) job->watch->launches += next->does == LAUNCH && !is_skipped(self, next);
    }
    bool is_hosts = next == first;
    next += is_hosts;
    TRY(is_hosts ? act_on_host(job, first, &next) : perform(job, first, next));
  }
  self->has_moved = job->has_set_values;
  return TNX_OK;
}

/* The shapes follow the values. */
static void describe_outputs(Prefix_instance *self, tnx_array *outputs) {
  const amount *lengths = self->program->lengths;
  int64_t *shape = self->numbers + VALUE_COUNT;
  for (int n = 0; n < PREFIX_INPUT_COUNT; n++) lengths += Prefix_about.inputs[n].rank;
  for (int n = 0; n < PREFIX_OUTPUT_COUNT; n++) {
    outputs[n] =
        (tnx_array){self->arena.bytes + value_of(self, self->program->output_offsets[n]), shape};
    for (int axis = 0; axis < Prefix_about.outputs[n].rank; axis++) {
      *shape++ = value_of(self, *lengths++);
    }
  }
}

static tnx_status check_is_ready(Prefix_instance *self) {
  self->message[0] = '\0';
  return self->program ? TNX_OK : fail(self, TNX_ERROR_ARGUMENT, "the instance is not open");
}

static tnx_status run_watched(void *instance, const tnx_array *inputs, tnx_array *outputs,
                              tnx_watch *watch) {
  Prefix_instance *self = instance;
  TRY(check_is_ready(self));
  const program *plan = self->program;
  if (!outputs && PREFIX_OUTPUT_COUNT > 0) return fail(self, TNX_ERROR_ARGUMENT, "no outputs");
  TRY(bind_sizes(self, plan, inputs));
  TRY(check_data(self, inputs));
  TRY(enter_device(self));
  tnx_status status = replay(&(errand){.self = self, .inputs = inputs, .watch = watch});
  leave_device(self);
  if (status == TNX_OK) describe_outputs(self, outputs);
  return status;
}

/* ---- The interface */

static tnx_status start_everything(Prefix_instance *self, const tnx_options *options) {
  TRY(start_device(self, options->threads));
  TRY(take_arena(self, options));
  TRY(find_weights(self, options->weights));
  TRY(enter_device(self));
  tnx_status status = fill_device(self);
  leave_device(self);
  return status;
}

tnx_status Prefix_open(Prefix_instance *self, const tnx_options *options) {
  __builtin_memset(self, 0, sizeof *self);
  self->has_moved = true;
  tnx_status status = start_everything(self, options ? options : &(tnx_options){0});
  if (status != TNX_OK) Prefix_close(self);
  return status;
}

void Prefix_close(Prefix_instance *self) {
  if (enter_device(self) == TNX_OK) {
    if (!self->has_given_arena) let_go(self, &self->arena, IN_ARENA);
    if (!self->has_given_arena || USES_GPU) let_go(self, &self->variables, IN_VARIABLES);
    let_go(self, &self->device_arena, IN_WORK);
    leave_device(self);
  }
  stop_device(self);
  forget_weights(self);
  __builtin_memset((char *)self + sizeof self->message, 0, sizeof *self - sizeof self->message);
}

tnx_status Prefix_run(Prefix_instance *self, const tnx_array *inputs, tnx_array *outputs) {
  return run_watched(self, inputs, outputs, NULL);
}

size_t Prefix_arena_bytes(Prefix_instance *self, const tnx_array *inputs) {
  const program *plan = self->program ? self->program : PROGRAMS;
  self->message[0] = '\0';
  if (bind_sizes(self, plan, inputs) != TNX_OK) return 0;
  int64_t most_late = after(value_of(self, plan->fixed_bytes), plan->late_bytes);
  int64_t size_bytes = plus(larger(value_of(self, plan->usual_bytes), most_late), SET_ASIDE_BYTES);
  if (size_bytes < smaller(PTRDIFF_MAX / 2, INT64_C(1) << 48)) return (size_t)size_bytes;
  fail(self, TNX_ERROR_MEMORY, "%s",
       plan->late_bytes ? "the arena's size depends on the data, and has no useful bound"
                        : "these inputs need more memory than can be addressed");
  return 0;
}

static tnx_status copy_variable(Prefix_instance *self, int number, void *host, bool to_host) {
  TRY(check_is_ready(self));
  if (number < 0 || number >= Prefix_about.variable_count) {
    return fail(self, TNX_ERROR_ARGUMENT, "there is no variable %lld", (long long)number);
  }
  const tnx_port *variable = &Prefix_about.variables[number];
  size_t size_bytes = (size_t)variable->element_bytes;
  for (int axis = 0; axis < variable->rank; axis++) size_bytes *= (size_t)variable->axes[axis].min;
  char *own = self->variables.bytes + VARIABLE_OFFSETS[smaller(number, PREFIX_VARIABLE_COUNT)];
  TRY(enter_device(self));
  tnx_status status =
      copy_now(self, to_host ? host : own, to_host ? own : host, size_bytes, to_host);
  leave_device(self);
  return status;
}

tnx_status Prefix_read_variable(Prefix_instance *self, int number, void *to) {
  return copy_variable(self, number, to, true);
}

tnx_status Prefix_write_variable(Prefix_instance *self, int number, const void *from) {
  return copy_variable(self, number, (void *)from, false);
}

#ifdef IS_SHARED_LIBRARY

static tnx_status open_any(void *self, const tnx_options *options) {
  return Prefix_open(self, options);
}

static void close_any(void *self) {
  Prefix_close(self);
}

const tnx_entry tenter_export = {
    TNX_FORMAT, USES_GPU, sizeof(Prefix_instance), &Prefix_about, open_any, run_watched, close_any,
};

#endif
