/* Reads a schedule: `split(i, 8, row, lane); vectorize(lane)`. */
#include "compute/steps.h"

#include <string.h>

#include "compute/tokens.h"

typedef struct reader {
  scanner in;
  definition *whole;
  bool has_arguments; /* so a comma comes before the next */
} reader;

/* ---- Arguments */

static scanner *next_argument(reader *r) {
  if (r->has_arguments) scanner_expect(&r->in, ",");
  r->has_arguments = true;
  return &r->in;
}

static int64_t take_number(reader *r, const char *role, int64_t least, int64_t most) {
  int64_t number = scanner_integer(next_argument(r));
  if (number >= least && number <= most) return number;
  raise_error(TN_ERROR_ARGUMENT, "the %s must be from %lld to %lld", role, (long long)least,
              (long long)most);
}

/* The place of a word among "these|choices". */
static int take_choice(reader *r, const char *choices) {
  const char *word = scanner_name(next_argument(r));
  int place = 0;
  for (const char *at = choices; *at; at += *at == '|', place++) {
    size_t length = strcspn(at, "|");
    if (length == strlen(word) && strncmp(at, word, length) == 0) return place;
    at += length;
  }
  raise_error(TN_ERROR_ARGUMENT, "%s is none of %s", word, choices);
}

static stage_place take_place(reader *r) {
  return take_choice(r, "shared|registers") ? PLACE_REGISTERS : PLACE_SHARED;
}

static stage *find_tensor(const reader *r, const char *name) {
  stage *found = definition_find(r->whole, name);
  if (!found) raise_error(TN_ERROR_ARGUMENT, "there is no tensor named %s", name);
  if (found->place == PLACE_NOWHERE) raise_error(TN_ERROR_ARGUMENT, "%s has been inlined", name);
  return found;
}

static stage *take_tensor(reader *r) {
  return find_tensor(r, scanner_name(next_argument(r)));
}

static stage *take_computed(reader *r) {
  stage *found = take_tensor(r);
  if (found->is_input) raise_error(TN_ERROR_ARGUMENT, "%s is an input", found->name);
  return found;
}

static named_loop *find_loop(const stage *in, const char *name) {
  FOR_EACH (known, in->names) {
    if (!(*known)->is_gone && strcmp((*known)->name, name) == 0) return *known;
  }
  return NULL;
}

/* `tensor.loop`, or `loop` if only one tensor has such. */
static named_loop *take_loop(reader *r) {
  const char *name = scanner_name(next_argument(r));
  const stage *owner = scanner_accepts(&r->in, ".") ? find_tensor(r, name) : NULL;
  if (owner) name = scanner_name(&r->in);
  named_loop *found = NULL;
  FOR_EACH (next, r->whole->stages) {
    bool may_own = owner ? *next == owner : (*next)->place != PLACE_NOWHERE;
    named_loop *own = may_own ? find_loop(*next, name) : NULL;
    if (own && found) {
      raise_error(TN_ERROR_ARGUMENT, "two tensors have a loop %s; write %s.%s or %s.%s", name,
                  found->owner->name, name, own->owner->name, name);
    }
    if (own) found = own;
  }
  if (!found) raise_error(TN_ERROR_ARGUMENT, "there is no loop named %s, or no longer", name);
  return found;
}

static named_loop *take_new_loop(reader *r, stage *owner) {
  named_loop *made = NEW(r->whole->memory, named_loop);
  *made = (named_loop){scanner_name(next_argument(r)), .owner = owner};
  if (find_loop(owner, made->name)) {
    raise_error(TN_ERROR_ARGUMENT, "%s already has a loop named %s", owner->name, made->name);
  }
  if (owner->names.count == 4 * MOST_LOOPS) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s has too many loops", owner->name);
  }
  PUSH(r->whole->memory, owner->names, made);
  return made;
}

/* ---- Steps about loops */

static void add_step(schedule_step draft) {
  stage *owner = draft.loops[0]->owner;
  owner->is_automatic = false;
  for (int i = 1; i < draft.loop_count; i++) {
    if (draft.loops[i]->owner != owner) {
      raise_error(TN_ERROR_ARGUMENT, "%s is a loop of %s, but %s is one of %s",
                  draft.loops[0]->name, owner->name, draft.loops[i]->name,
                  draft.loops[i]->owner->name);
    }
    for (int j = 0; j < i; j++) {
      if (draft.loops[j] != draft.loops[i]) continue;
      raise_error(TN_ERROR_ARGUMENT, "the loop %s is given twice", draft.loops[i]->name);
    }
  }
  arena *memory = owner->owner->memory;
  PUSH(memory, owner->loop_steps, arena_copy(memory, &draft, sizeof draft));
}

static int64_t take_factor(reader *r, named_loop *split) {
  split->is_gone = true;
  return take_number(r, "factor", 1, 1 << 20);
}

static void read_split(reader *r) {
  named_loop *whole = take_loop(r);
  int64_t factor = take_factor(r, whole);
  named_loop *outer = take_new_loop(r, whole->owner);
  named_loop *inner = take_new_loop(r, whole->owner);
  add_step((schedule_step){CHANGE_SPLIT, {whole, outer, inner}, 3, .factor = factor});
}

static void read_fuse(reader *r) {
  named_loop *outer = take_loop(r);
  named_loop *inner = take_loop(r);
  outer->is_gone = inner->is_gone = true;
  add_step((schedule_step){
      CHANGE_FUSE, {outer, inner, take_new_loop(r, outer->owner)}, .loop_count = 3});
}

static void read_tile(reader *r) {
  schedule_step splits[2] = {{CHANGE_SPLIT, .loop_count = 3}, {CHANGE_SPLIT, .loop_count = 3}};
  schedule_step order = {CHANGE_ORDER, .loop_count = 4};
  for (int i = 0; i < 2; i++) splits[i].loops[0] = take_loop(r);
  if (splits[0].loops[0] == splits[1].loops[0])
    raise_error(TN_ERROR_ARGUMENT, "a loop is given twice");
  for (int i = 0; i < 2; i++) splits[i].factor = take_factor(r, splits[i].loops[0]);
  for (int i = 0; i < 4; i++)
    order.loops[i] = splits[i % 2].loops[1 + i / 2] =
        take_new_loop(r, splits[i % 2].loops[0]->owner);
  add_step(splits[0]);
  add_step(splits[1]);
  add_step(order);
}

static void read_reorder(reader *r) {
  schedule_step order = {.change = CHANGE_ORDER};
  do order.loops[order.loop_count++] = take_loop(r);
  while (scanner_sees(&r->in, ",") && order.loop_count < MOST_LOOPS);
  add_step(order);
}

static void add_mapping(named_loop *mapped, mapping to) {
  add_step((schedule_step){CHANGE_MAPPING, {mapped}, 1, .to = to});
}

static void read_parallel(reader *r) {
  add_mapping(take_loop(r), TO_BLOCK);
}

static void read_vectorize(reader *r) {
  add_mapping(take_loop(r), TO_VECTOR);
}

static void read_unroll(reader *r) {
  add_mapping(take_loop(r), TO_UNROLLED);
}

static void read_bind(reader *r) {
  named_loop *bound = take_loop(r);
  add_mapping(bound, take_choice(r, "block|thread") ? TO_THREAD : TO_BLOCK);
}

static void read_auto(reader *r) {
  stage *of = take_computed(r);
  if (of->loop_steps.count) {
    raise_error(TN_ERROR_ARGUMENT, "the loops of %s have been scheduled already", of->name);
  }
  of->is_automatic = true;
  FOR_EACH (known, of->names) (*known)->is_gone = true;
}

/* ---- Steps about tensors */

static void redirect(stage *reader, const stage *source, stage *other) {
  reader->result = formula_redirected(reader->result, source, other);
  reader->summand = formula_redirected(reader->summand, source, other);
  reader->sample = formula_redirected(reader->sample, source, other);
}

static stage *take_intermediate(reader *r) {
  stage *found = take_computed(r);
  if (found->is_output) {
    raise_error(TN_ERROR_ARGUMENT, "%s is an output, so all of it must be stored", found->name);
  }
  return found;
}

static void read_inline(reader *r) {
  stage *gone = take_intermediate(r);
  if (gone->summand) {
    raise_error(TN_ERROR_ARGUMENT, "%s is a reduction, which needs loops; use compute_at",
                gone->name);
  }
  FOR_EACH (next, r->whole->stages) redirect(*next, gone, NULL);
  gone->place = PLACE_NOWHERE;
}

static void read_compute_at(reader *r) {
  stage *moved = take_intermediate(r);
  moved->site = take_loop(r);
  moved->place = take_place(r);
  if (stage_number(moved->site->owner) <= stage_number(moved)) {
    raise_error(TN_ERROR_ARGUMENT, "%s is a loop of %s, which does not come after %s",
                moved->site->name, moved->site->owner->name, moved->name);
  }
}

static void require_read(const stage *reader, const stage *source) {
  if (stage_reads(reader, source).count) return;
  raise_error(TN_ERROR_ARGUMENT, "%s does not read %s", reader->name, source->name);
}

static void read_cache_read(reader *r) {
  stage *source = take_tensor(r);
  const named_loop *site = take_loop(r);
  stage_place place = take_place(r);
  require_read(site->owner, source);
  stage *copy = definition_insert(r->whole, stage_number(site->owner),
                                  scanner_name(next_argument(r)), source->dtype, &source->dims);
  for (int axis = 0; axis < source->dims.rank; axis++)
    stage_add_axis(copy, format_string(r->whole->memory, "i%d", axis), source->dims.dims[axis]);
  copy->result = formula_read(source, &copy->axes);
  copy->site = site;
  copy->place = place;
  redirect(site->owner, source, copy);
}

static void read_cache_write(reader *r) {
  const named_loop *site = take_loop(r);
  const named_loop **cached = &site->owner->cached_at[take_place(r)];
  if (*cached) raise_error(TN_ERROR_ARGUMENT, "%s has such a cache already", site->owner->name);
  *cached = site;
}

static void read_prefetch(reader *r) {
  prefetch made = {.source = take_tensor(r)};
  made.loop = take_loop(r);
  made.distance = take_number(r, "distance", 1, 1 << 20);
  PUSH(r->whole->memory, made.loop->owner->prefetches, made);
}

static void read_pipeline(reader *r) {
  stage *of = take_computed(r);
  of->slots = (int)take_number(r, "number of stages", 2, 8);
}

static void read_reduce(reader *r) {
  stage *of = take_computed(r);
  int plan = 1 << take_choice(r, "tree|welford|shuffle|shared|atomic|grid");
  if (!of->summand) raise_error(TN_ERROR_ARGUMENT, "%s is no reduction", of->name);
  if (plan == BY_WELFORD && !of->sample) {
    raise_error(TN_ERROR_ARGUMENT, "welford is a plan for var(...), which %s is not", of->name);
  }
  if (plan == BY_WELFORD) of->summand = of->sample;
  if (plan & (BY_SHUFFLE | BY_SHARED)) of->plans &= ~(BY_SHUFFLE | BY_SHARED);
  if (plan & (BY_ATOMIC | BY_GRID)) of->plans &= ~(BY_ATOMIC | BY_GRID);
  of->plans |= plan;
}

static const struct {
  const char *name;
  void (*read)(reader *r);
} known_steps[] = {
    {"split", read_split},
    {"fuse", read_fuse},
    {"tile", read_tile},
    {"reorder", read_reorder},
    {"parallel", read_parallel},
    {"vectorize", read_vectorize},
    {"unroll", read_unroll},
    {"bind", read_bind},
    {"auto", read_auto},
    {"inline", read_inline},
    {"compute_at", read_compute_at},
    {"cache_read", read_cache_read},
    {"cache_write", read_cache_write},
    {"prefetch", read_prefetch},
    {"pipeline", read_pipeline},
    {"reduce", read_reduce},
};

static void read_step(void *state) {
  reader *r = state;
  const char *name = scanner_name(&r->in);
  int i = 0;
  while (i < COUNT_OF(known_steps) && strcmp(known_steps[i].name, name) != 0) i++;
  if (i == COUNT_OF(known_steps)) {
    text all = {.memory = r->whole->memory};
    for (i = 0; i < COUNT_OF(known_steps); i++) text_print(&all, " %s", known_steps[i].name);
    raise_error(TN_ERROR_ARGUMENT, "the steps are%s", text_string(&all));
  }
  scanner_expect(&r->in, "(");
  r->has_arguments = false;
  known_steps[i].read(r);
  scanner_expect(&r->in, ")");
}

static bool has_empty_axis(const definition *whole) {
  FOR_EACH (next, whole->stages) {
    for (int axis = 0; axis < (*next)->axes.rank; axis++) {
      if (expr_is((*next)->axes.dims[axis]->limit, 0)) return true;
    }
  }
  return false;
}

void definition_schedule(definition *whole, const char *steps, const target *machine) {
  enum { LONGEST_QUOTE = 120 };
  reader r = {scanner_create(whole->memory, has_empty_axis(whole) ? "" : steps), .whole = whole};
  while (r.in.kind != TOKEN_END) {
    const char *start = r.in.start;
    failure caught;
    if (scanner_accepts(&r.in, ";") || attempt(read_step, &r, &caught) == TN_OK) continue;
    int length = (int)strcspn(start, ")\n");
    length = (int)smaller(length + (start[length] == ')'), LONGEST_QUOTE);
    raise_within(
        &caught, "%s",
        printable_string(whole->memory, format_string(whole->memory, "%.*s", length, start)));
  }
  arrange_stages(whole, machine);
}
