/* ---- The tables that describe a model, and the arithmetic that fills in its sizes */

#include <stdarg.h>
#include <stdbool.h>

enum { ALIGNMENT = 128 };

/* A number that is not negative; or V(n), which is known once a run's sizes are. */
typedef int64_t amount;
#define V(n) (-1 - (amount)(n))

/* The arena has the scratch memory, the cells and the outputs, the cells that grow, and last the
 * work of the kernels at hand. On a GPU the work is on the device. */
typedef enum region { A_NUMBER, AN_INPUT, IN_ARENA, IN_WORK, IN_WEIGHTS, IN_VARIABLES } region;

typedef struct operand {
  region where;
  amount at;
} operand;

/* clang-format off */
#define NUMBER(value) {A_NUMBER, value}
#define INPUT(number) {AN_INPUT, number}
#define ARENA(offset) {IN_ARENA, offset}
#define WORK(offset) {IN_WORK, offset}
#define WEIGHTS(offset) {IN_WEIGHTS, offset}
#define VARIABLES(offset) {IN_VARIABLES, offset}
/* clang-format on */
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define WITH(...) \
  .operands = (const operand[]){__VA_ARGS__}, .operand_count = COUNT(((operand[]){__VA_ARGS__}))

typedef enum action {
  /* The device does these, unless their count is 0: */
  LAUNCH, /* `count` blocks of kernel `code`; on a GPU, of module `code` */
  COPY,   /* `count` bytes to the first operand, from the second */
  ZERO,
  /* The host does these, once the device has finished: */
  BEGIN,   /* makes room for `count` bytes of work */
  CHECK,   /* `count` records, from fault site `code` on, in which kernels report a bad index */
  REQUIRE, /* that the guard is not negative, as `name` says */
  SET,     /* value `code`, to a number or to the one in the arena */
  GROW,    /* the cell whose offset is value `code`, and whose room is the next, to `count` bytes */
  MOVE,    /* as COPY, within the arena */
  JUMP,    /* to step `code` */
} action;

typedef struct step {
  action does;
  const char *name;
  int code;
  amount count;
  amount guard; /* the step is skipped if this is negative */
  int threads, shared_bytes, cluster, starts_early, map_count;
  const operand *operands;
  int operand_count;
} step;

typedef struct fault_site {
  amount limit;
  const char *where;
} fault_site;

/* Size n is V(n), and is the length of this axis. */
typedef struct size_source {
  int input, axis;
} size_source;

/* The plan for one architecture. */
typedef struct Prefix_program {
  const char *architecture;
  void (*compute_values)(int64_t *v);
  const fault_site *fault_sites;
  const amount *lengths; /* of each axis of the inputs, then of the outputs */
  const amount *output_offsets;
  const step *steps;
  int step_count;
  int shared_bytes;           /* the most that a block takes */
  amount fixed_bytes;         /* of the arena, before the cells that grow */
  amount usual_bytes;         /* with the work whose size follows from the inputs' shapes */
  int64_t late_bytes;         /* the most that data can add to the fixed ones */
  const void *const *modules; /* up to a null pointer */
} program;

static const program PROGRAMS[PROGRAM_COUNT];
static const size_source SIZE_SOURCES[SIZE_COUNT + 1];
static const int64_t VARIABLE_OFFSETS[PREFIX_VARIABLE_COUNT + 1]; /* the last is their end */

/* These saturate, so that absurd sizes ask for more memory than there is. */
static inline int64_t plus(int64_t a, int64_t b) {
  int64_t sum;
  return !__builtin_add_overflow(a, b, &sum) ? sum : a < 0 ? INT64_MIN : INT64_MAX;
}

static inline int64_t times(int64_t a, int64_t b) {
  int64_t product;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

/* Where a buffer may start that follows another. */
static inline int64_t after(int64_t offset, int64_t size_bytes) {
  return plus(plus(offset, larger(size_bytes, 0)), ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* ---- One run */

typedef union argument {
  void *address;
  long long size;
} argument;

typedef struct errand {
  Prefix_instance *self;
  const tnx_array *inputs;
  tnx_watch *watch;
  int64_t top; /* of the cells */
  char *work;
  bool has_set_values;
} errand;

static int64_t value_of(const Prefix_instance *self, amount wanted) {
  return wanted >= 0 ? wanted : self->numbers[-1 - wanted];
}

static bool is_skipped(const Prefix_instance *self, const step *next) {
  return value_of(self, next->guard) < 0 || value_of(self, next->count) <= 0;
}

static argument resolve(const errand *job, operand given) {
  const Prefix_instance *self = job->self;
  argument found = {.size = value_of(self, given.at)};
  size_t at = (size_t)found.size;
  switch (given.where) {
    case A_NUMBER: break;
    case AN_INPUT: found.address = (void *)job->inputs[at].data; break;
    case IN_ARENA: found.address = self->arena.bytes + at; break;
    case IN_WORK: found.address = job->work + at; break;
    case IN_WEIGHTS: found.address = (void *)(self->weights + at); break;
    case IN_VARIABLES: found.address = self->variables.bytes + at; break;
  }
  return found;
}

/* ---- Messages */

static const char *spell_number(char *end, long long number) {
  unsigned long long left = number < 0 ? -(unsigned long long)number : (unsigned long long)number;
  *--end = '\0';
  do *--end = (char)('0' + left % 10);
  while (left /= 10);
  if (number < 0) *--end = '-';
  return end;
}

/* The format takes %s and %lld. */
__attribute__((format(printf, 3, 4))) static tnx_status fail(Prefix_instance *self,
                                                             tnx_status status, const char *format,
                                                             ...) {
  char *next = self->message, *last = next + sizeof self->message - 1, digits[24];
  va_list items;
  va_start(items, format);
  while (*format && next < last) {
    if (*format != '%') {
      *next++ = *format++;
      continue;
    }
    bool is_string = format[1] == 's';
    const char *piece = is_string ? va_arg(items, const char *)
                                  : spell_number(digits + sizeof digits, va_arg(items, long long));
    while (*piece && next < last) *next++ = *piece++;
    format += is_string ? 2 : 4;
  }
  va_end(items);
  *next = '\0';
  return status;
}

#define TRY(call)                          \
  do {                                     \
    tnx_status outcome = call;             \
    if (outcome != TNX_OK) return outcome; \
  } while (0)

static tnx_status announce(const errand *job, const step *next) {
  const tnx_watch *watch = job->watch;
  if (watch->before_launch(watch->user, next->name, value_of(job->self, next->count))) {
    return TNX_OK;
  }
  return fail(job->self, TNX_ERROR_CANCELLED, "the run was cancelled");
}
