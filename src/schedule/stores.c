/* Store or recompute? Walking back from the outputs, each node knows all its readers and how often
 * they ask for each element. It is stored if that costs less than computing it again each time. */
#include "schedule/fusion.h"
#include "schedule/planners.h"

/* In simple operations on one element. */
enum { LOAD_COST = 3, STORE_COST = 6, LAUNCH_COST = 4096 };

/* These bound the size of a kernel, and the depth of the walks over it. */
enum { MOST_READINGS = 4, DEEPEST_INLINING = 192, MOST_INLINED_NODES = 320 };
enum { MOST_MAP_WRITES = 3, MOST_INLINED_PIECES = 2, SMALL_ELEMENTS = 1024 };

/* One kernel's reads of a node through one chain of views. */
typedef struct reading {
  kernel *reader;
  int reader_latest; /* the highest group that the reader is or depends on */
  uint64_t path;     /* 0 for no views */
  double times;      /* for each element */
} reading;

typedef struct demand {
  reading readings[MOST_READINGS];
  int count;
  bool overflows;
  bool wants_memory; /* as an operand of a contraction or of attention */
  bool is_live;      /* in its own group */
  bool is_exported;  /* a member that something outside its group reads */
  double redoing;    /* the work of a member, from what its group exports anyway; or 0 */
  bool loads;        /* else it depends on its position alone */
  int depth;         /* of the computation beneath it, if none of that were stored */
  double nodes;      /* likewise; a node with several users counts a share towards each */
  double work;       /* likewise, for one element */
} demand;

typedef struct chooser {
  fusion *state;
  demand *demands; /* by node id */
} chooser;

static double elements_of(const node *x) {
  return (double)larger(1, expr_estimate(node_element_count(x)));
}

/* It costs next to nothing, and what lies beneath it is no larger, so that is stored instead. */
static bool is_transparent(const node *x) {
  bool widens = x->op == OP_CAST && dtype_bytes(x->dtype) > dtype_bytes(x->inputs[0]->dtype);
  return widens || node_class(x) == CLASS_VIEW;
}

static bool is_written_in_pieces(const node *x) {
  if (x->op != OP_CONCAT || x->input_count <= MOST_INLINED_PIECES) return false;
  return x->input_count > 16 || !shape_is_constant(x->shape) || elements_of(x) > SMALL_ELEMENTS;
}

static double own_cost(const node *x) {
  if (x->op == OP_ALU) return alu_ops[x->as.alu].cost;
  if (node_class(x) == CLASS_GENERATED || node_class(x) == CLASS_VIEW || x->op == OP_PAD) return 0;
  return x->op == OP_GATHER ? 2 * LOAD_COST : 1;
}

static bool fills_a_kernel(const demand *wanted) {
  return wanted->depth >= DEEPEST_INLINING || wanted->nodes >= MOST_INLINED_NODES;
}

static void estimate_work(chooser *choice, const node *x) {
  fusion_note *note = &choice->state->notes[x->id];
  demand *wanted = &choice->demands[x->id];
  wanted->work = own_cost(x);
  for (int i = 0; i < x->input_count; i++) {
    const fusion_note *input = &choice->state->notes[x->inputs[i]->id];
    const demand *beneath = &choice->demands[x->inputs[i]->id];
    bool is_loaded = input->is_stored || input->home;
    wanted->work += is_loaded ? LOAD_COST : beneath->work;
    wanted->loads |= is_loaded || beneath->loads;
    if (is_loaded) continue;
    wanted->depth = (int)larger(wanted->depth, beneath->depth + 1);
    wanted->nodes += (beneath->nodes + 1) / choice->state->uses[x->inputs[i]->id];
  }
  if (is_much_repeated(x) && wanted->work > LOAD_COST) wanted->work = LOAD_COST;
  note->is_stored |= node_class(x) == CLASS_STORED || x->op == OP_BARRIER ||
                     is_written_in_pieces(x) || (!note->home && fills_a_kernel(wanted));
}

static void find_exports(chooser *choice, const node *x) {
  const fusion_note *notes = choice->state->notes;
  bool passes_on = is_transparent(x) && choice->demands[x->id].is_exported;
  for (int i = 0; i < x->input_count; i++) {
    int input = x->inputs[i]->id;
    choice->demands[input].is_exported |= passes_on || notes[input].home != notes[x->id].home;
  }
}

/* Of g, g * a and g * a * b, a group need only store the first. */
static void estimate_redoing(chooser *choice, const node *x) {
  const fusion_note *notes = choice->state->notes;
  if (!notes[x->id].home || x->op == OP_BARRIER || node_class(x) == CLASS_ANCHOR) return;
  double work = own_cost(x) + 0.25;
  for (int i = 0; i < x->input_count && x->op != OP_EXPAND; i++) {
    const node *input = x->inputs[i];
    const demand *beneath = &choice->demands[input->id];
    if (notes[input->id].home != notes[x->id].home) {
      bool is_loaded = notes[input->id].home || notes[input->id].is_stored;
      work += input->op == OP_EXPAND ? 0 : is_loaded ? LOAD_COST : beneath->work;
    } else if (beneath->redoing > 0) {
      work += beneath->redoing;
    } else if (beneath->is_exported) {
      work += LOAD_COST;
    } else {
      return;
    }
  }
  choice->demands[x->id].redoing = work;
}

static void add_reading(demand *wanted, reading added) {
  for (int i = 0; i < wanted->count; i++) {
    if (wanted->readings[i].reader == added.reader && wanted->readings[i].path == added.path)
      return;
  }
  wanted->overflows |= wanted->count == MOST_READINGS;
  if (wanted->count < MOST_READINGS) wanted->readings[wanted->count++] = added;
}

/* `how` is a reading of `user`; its input is read likewise, through one more step. */
static void read_through(chooser *choice, const node *user, int input, reading how) {
  const node *operand = user->inputs[input];
  bool moves = node_class(user) != CLASS_ELEMENTWISE && user->op != OP_REDUCE;
  if (moves)
    how.path = (how.path + (uint64_t)user->id * 8 + (uint64_t)input + 1) * 0x9e3779b97f4a7c15;
  if (moves && node_class(user) != CLASS_ANCHOR)
    how.times *= elements_of(user) / elements_of(operand);
  add_reading(&choice->demands[operand->id], how);
}

static void recompute(chooser *choice, const node *x) {
  const demand *wanted = &choice->demands[x->id];
  for (int input = 0; input < x->input_count; input++) {
    for (int i = 0; i < wanted->count; i++) read_through(choice, x, input, wanted->readings[i]);
    choice->demands[x->inputs[input]->id].overflows |= wanted->overflows;
    choice->demands[x->inputs[input]->id].wants_memory |= wanted->wants_memory;
  }
}

static double count_reads(const demand *wanted) {
  double times = 0;
  for (int i = 0; i < wanted->count; i++) times += wanted->readings[i].times;
  return times;
}

static bool is_worth_redoing(const demand *wanted) {
  if (wanted->redoing == 0 || wanted->wants_memory || wanted->overflows) return false;
  double times = count_reads(wanted);
  return times * wanted->redoing <= STORE_COST + times * LOAD_COST;
}

static bool is_worth_storing(const node *x, const demand *wanted) {
  if (node_class(x) == CLASS_GENERATED || node_class(x) == CLASS_VIEW) return false;
  if (wanted->wants_memory && x->op != OP_PAD) return true;
  if (is_transparent(x) || (!wanted->loads && wanted->work <= LOAD_COST)) return false;
  double times = count_reads(wanted);
  double to_store = wanted->work + STORE_COST + times * LOAD_COST + LAUNCH_COST / elements_of(x);
  return wanted->overflows || (!wanted->wants_memory && to_store < times * wanted->work);
}

static void add_write(chooser *choice, const node *stored, kernel *writer, binding write) {
  PUSH(stored->graph->memory, writer->writes, write);
  PUSH(choice->state->scratch, choice->state->notes[stored->id].writers, writer);
}

/* A row kernel that is the first to read x, element for element, can write it on the way. So can a
 * map that alone reads it, as an optimiser's does the new moments. */
static const reading *find_row_kernel(const node *x, const demand *wanted) {
  const reading *first = NULL;
  for (int i = 0; i < wanted->count; i++) {
    const reading *next = &wanted->readings[i];
    if (!first || next->reader_latest < first->reader_latest ||
        (next->reader_latest == first->reader_latest && next->reader->anchor)) {
      first = next;
    }
  }
  if (!first || wanted->overflows || first->path != 0 || x->op == OP_BARRIER) return NULL;
  const node *anchor = first->reader->anchor;
  bool fits = anchor ? anchor->op == OP_REDUCE && anchor->inputs[0]->shape == x->shape
                     : wanted->count == 1 && node_class(x) == CLASS_ELEMENTWISE &&
                           first->reader->writes.count < MOST_MAP_WRITES &&
                           first->reader->writes.items[0].value->shape == x->shape;
  return fits && !fills_a_kernel(wanted) ? first : NULL;
}

static bool is_read_repeatedly(const node *x, int input) {
  if (x->op != OP_ATTENTION && x->op != OP_ATTENTION_PART)
    return node_is_product(x) || x->op == OP_SORT;
  return input <= VALUES || input == SLOPE_LEFT || input == SLOPE_RIGHT;
}

/* With only a few rows, a GPU reads each query and each weight once after all. */
static bool is_streamed(const node *x, int input, const target *machine) {
  return input == QUERIES ? suits_vector_attention(x, machine)
                          : input == 1 && suits_vector_contraction(x, machine);
}

/* On a GPU, a product that makes a piece puts it straight in its place. */
static void store_piece(chooser *choice, const node *whole, const node *piece) {
  const fusion *state = choice->state;
  const fusion_note *note = &state->notes[piece->id];
  bool follows_product = note->home && !note->home->kernel->reduced &&
                         is_read_repeatedly(note->home->kernel->anchor, 0);
  if (follows_product && state->machine->warp_size && !note->is_stored &&
      state->uses[piece->id] == 1 && whole->input_count <= MOST_FIXED_PIECES) {
    add_write(choice, whole, note->home->kernel, (binding){piece, .at = *note->at});
    choice->demands[piece->id].is_live = true;
    return;
  }
  kernel *writer = kernel_create(whole->graph, NULL, piece->shape, 0);
  add_write(choice, whole, writer, (binding){piece, .at = writer->counters});
  add_reading(&choice->demands[piece->id], (reading){writer, note->latest, 0, 1});
}

static void store_unanchored(chooser *choice, const node *x) {
  int latest = choice->state->notes[x->id].latest;
  if (is_written_in_pieces(x)) {
    for (int i = 0; i < x->input_count; i++) store_piece(choice, x, x->inputs[i]);
    return;
  }
  demand *wanted = &choice->demands[x->id];
  const reading *by_rows = find_row_kernel(x, wanted);
  reading how =
      by_rows ? *by_rows : (reading){kernel_create(x->graph, NULL, x->shape, 0), latest, 0, 1};
  add_write(choice, x, how.reader, (binding){x, .at = how.reader->counters});
  if (!by_rows) {
    for (int i = 0; i < x->input_count; i++) read_through(choice, x, i, how);
    return;
  }
  /* The row kernel computes x wherever it reads it. */
  for (int r = 0; r < wanted->count; r++) {
    if (wanted->readings[r].reader != how.reader) continue;
    for (int i = 0; i < x->input_count; i++) read_through(choice, x, i, wanted->readings[r]);
  }
}

static void compute_in_group(chooser *choice, const node *x) {
  const group *home = choice->state->notes[x->id].home;
  if (x->op == OP_EXPAND) PUSH(x->graph->memory, home->kernel->per_row, x->inputs[0]);
  for (int i = 0; i < x->input_count; i++) {
    demand *operand = &choice->demands[x->inputs[i]->id];
    if (choice->state->notes[x->inputs[i]->id].home == home) {
      operand->is_live = true;
      continue;
    }
    read_through(choice, x, i, (reading){home->kernel, home->number, 0, 1});
    operand->wants_memory |= is_read_repeatedly(x, i) && !is_streamed(x, i, choice->state->machine);
  }
}

/* A group can store whole rows in any order for nothing, and a product reads them faster in its own
 * order: so the heads of attention are joined as they are written. */
static bool is_better_permuted(const chooser *choice, const node *x) {
  int last = node_rank(x) - 1;
  return x->op == OP_PERMUTE && x->as.order.from[last] == last &&
         choice->demands[x->id].wants_memory && choice->state->uses[x->inputs[0]->id] == 1;
}

static void decide(chooser *choice, const node *x) {
  fusion_note *note = &choice->state->notes[x->id];
  const demand *wanted = &choice->demands[x->id];
  if (node_class(x) == CLASS_STORED) return;
  if (wanted->count > 0) {
    if (!note->home) {
      note->is_stored |= is_worth_storing(x, wanted);
    } else if (is_transparent(x) || note->is_recomputed) {
      note->is_stored |= is_better_permuted(choice, x) || is_worth_storing(x, wanted);
    } else {
      note->is_stored |= !is_worth_redoing(wanted);
    }
  }
  if (!note->is_stored) {
    recompute(choice, x);
  } else if (note->home) {
    add_write(choice, x, note->home->kernel, (binding){x, .at = *note->at});
  } else if (!expr_is(node_element_count(x), 0)) {
    store_unanchored(choice, x);
  }
  if (note->home && (note->is_stored || wanted->is_live)) compute_in_group(choice, x);
}

void choose_stored_values(fusion *state) {
  chooser choice = {state, NEW_ARRAY(state->scratch, demand, state->whole->graph->node_count)};
  FOR_EACH (output, state->whole->outputs) state->notes[output->value->id].is_stored = true;
  for (int i = state->order.count - 1; i >= 0; i--) find_exports(&choice, state->order.items[i]);
  FOR_EACH (next, state->order) {
    estimate_work(&choice, *next);
    estimate_redoing(&choice, *next);
  }
  for (int i = state->order.count - 1; i >= 0; i--) decide(&choice, state->order.items[i]);
}
