/* ---- The tables that describe a model, and the arithmetic that fills in its sizes */

#include <stdarg.h>
#include <stdbool.h>

enum { ALIGNMENT = 128 };

/* A number that is not negative; or V(n), which is known once a run's sizes are. */
typedef int64_t amount;
#define V(n) (-1 - (amount)(n))

typedef enum region { A_NUMBER, AN_INPUT, IN_ARENA, ON_DEVICE, IN_WEIGHTS, IN_VARIABLES } region;

typedef struct operand {
  region where;
  amount at;
} operand;

/* clang-format off */
#define NUMBER(value) {A_NUMBER, value}
#define INPUT(number) {AN_INPUT, number}
#define ARENA(offset) {IN_ARENA, offset}
#define DEVICE(offset) {ON_DEVICE, offset}
#define WEIGHTS(offset) {IN_WEIGHTS, offset}
#define VARIABLES(offset) {IN_VARIABLES, offset}
/* clang-format on */
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define WITH(...) \
  .operands = (const operand[]){__VA_ARGS__}, .operand_count = COUNT(((operand[]){__VA_ARGS__}))

typedef enum action {
  LAUNCH,
  COPY,  /* to the first operand, from the second */
  ZERO,  /* the operand's bytes */
  CHECK, /* the fault records at the operand, in which kernels report a bad index */
} action;

typedef struct step {
  action does;
  const char *kernel;
  int code;     /* the kernel's number; on a GPU, its module's */
  amount count; /* of blocks or bytes; the step is skipped if there are none */
  amount guard; /* or if this is negative */
  int threads, shared_bytes, cluster, starts_early;
  const operand *operands;
  int operand_count;
} step;

typedef struct condition {
  amount value; /* must not be negative */
  const char *meaning;
} condition;

typedef struct fault_site {
  amount limit;
  const char *where;
} fault_site;

/* Size n is V(n), and is the length of this axis. */
typedef struct size_source {
  int input, axis;
} size_source;

/* The plan for one architecture. Lists end with a null pointer. */
typedef struct Prefix_program {
  const char *architecture;
  void (*compute_values)(int64_t *v);
  const condition *conditions;
  const fault_site *fault_sites;
  const amount *lengths; /* of each axis of the inputs, then of the outputs */
  const amount *output_offsets;
  amount arena_bytes, device_bytes, scratch_offset;
  const step *steps;
  int step_count;
  int shared_bytes; /* the most that a block takes */
  const void *const *modules;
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
    case ON_DEVICE: found.address = self->device_arena.bytes + at; break;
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
  if (watch->before_launch(watch->user, next->kernel, value_of(job->self, next->count))) {
    return TNX_OK;
  }
  return fail(job->self, TNX_ERROR_CANCELLED, "the run was cancelled");
}
