#include "compile/user_kernels.h"

#include "compile/stage.h"
#include "kernel/emitter.h"
#include "kernel/stage.h"

/* `launched` is the stage with this number, or its clearing. */
static void add_launch(user_unit *unit, user_function *to, const stage *launched, int number) {
  const definition *whole = to->defined;
  builder *b = builder_create(unit->memory, whole->exprs, unit->machine);
  user_launch made = {.code = b->code};
  value **memories = NEW_ARRAY(unit->memory, value *, whole->stages.count);
  for (int i = 0; i <= number; i++) {
    const stage *tensor = whole->stages.items[i];
    if (tensor->place != PLACE_GLOBAL || tensor->bits) continue;
    bool is_own = !tensor->is_input && !tensor->is_output;
    memory_attributes attributes = {
        is_own ? SLOT_ALIGNMENT : (int)larger(tensor->alignment_bytes, dtype_bytes(tensor->dtype)),
        .is_written = i == number};
    memories[i] = build_global(b, i == number ? "out" : "in", memory_dtype(tensor->dtype),
                               to->spans[i], attributes);
    PUSH(unit->memory, made.tensors, i);
  }
  generate_stage(b, launched, memories);
  lowered_kernel *code = builder_finish(b);
  code->name =
      format_string(unit->memory, "%s_%s_%d", whole->name, launched->name, unit->kernels.count);
  code->summary =
      launched == whole->stages.items[number] ? "a user's kernel" : "zeros, for atomic sums";
  run_lowered_passes(code, unit->settings);
  made.sizes = lowered_sizes(code, unit->memory);
  PUSH(unit->memory, unit->kernels, render_kernel(unit->memory, code));
  PUSH(unit->memory, to->launches, made);
}

user_function user_unit_add(user_unit *to, const char *definition_text, const char *schedule_text) {
  definition *whole = definition_parse(expr_pool_create(to->memory), definition_text, NULL, 0);
  definition_schedule(whole, schedule_text, to->machine);
  user_function made = {whole, .spans = NEW_ARRAY(to->memory, const expr *, whole->stages.count)};
  for (int number = 0; number < whole->stages.count; number++) {
    const stage *next = whole->stages.items[number];
    made.spans[number] = stage_span(next);
    if (next->clearing) add_launch(to, &made, next->clearing, number);
    if (stage_is_launched(next)) add_launch(to, &made, next, number);
  }
  return made;
}

const char *user_unit_source(const user_unit *of) {
  return render_unit(of->memory, of->machine, of->kernels.items, of->kernels.count);
}
