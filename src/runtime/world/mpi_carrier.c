/* Exchanges in host memory. Large values travel from where they lie; the small ones of a bucket are
 * packed into one message. */
#include <string.h>

#include "runtime/world/carrier.h"
#include "runtime/world/courier.h"
#include "runtime/world/world.h"

/* Copying this much takes about as long as a message of its own. */
enum { LARGEST_PACKED_BYTES = 128 << 10 };

typedef struct packing {
  message *messages; /* one for each parcel, then the packed one; unused where the count is 0 */
  char *sent, *got;
} packing;

/* How many ranks' parts lie side by side in what a rank gives, and in what it gets. */
static int sent_blocks(collective how) {
  return how.kind == REDUCE_SCATTER ? world_standing().size : 1;
}

static int got_blocks(collective how) {
  return how.kind == ALL_GATHER ? world_standing().size : 1;
}

static void *open_line(arena *memory, const device *on) {
  (void)memory;
  return on->context;
}

static void prepare(arena *memory, shipment *cargo) {
  const exchange *what = cargo->what;
  int count = what->members.count, element_bytes = dtype_bytes(what->dtype);
  packing *made = cargo->packing = NEW(memory, packing);
  made->messages = NEW_ARRAY(memory, message, count + 1);
  int64_t packed_count = 0;
  for (int n = 0; n < count; n++) {
    int64_t own = cargo->parcels[n].count;
    bool is_packed = count > 1 && own * element_bytes <= LARGEST_PACKED_BYTES;
    made->messages[n] =
        (message){what->how, what->dtype, .count = is_packed ? 0 : world_count(what->how, own)};
    if (is_packed) packed_count += own;
  }
  int block_count = world_count(what->how, packed_count);
  made->sent = made->got = NEW_ARRAY(memory, char, packed_count *element_bytes);
  if (what->how.kind == ALL_GATHER || what->how.kind == REDUCE_SCATTER) {
    made->got =
        NEW_ARRAY(memory, char, (int64_t)block_count *got_blocks(what->how) * element_bytes);
  }
  made->messages[count] =
      (message){what->how, what->dtype, made->sent, made->got, .count = block_count};
}

/* The packed message has each rank's parts of all the small parcels together. */
static void copy_small_parcels(const shipment *cargo, bool is_packing) {
  const exchange *what = cargo->what;
  const packing *own = cargo->packing;
  char *next = is_packing ? own->sent : own->got;
  int blocks = is_packing ? sent_blocks(what->how) : got_blocks(what->how);
  for (int block = 0; block < blocks; block++) {
    for (int n = 0; n < what->members.count; n++) {
      const parcel *small = &cargo->parcels[n];
      size_t size_bytes = (size_t)small->count / sent_blocks(what->how) * dtype_bytes(what->dtype);
      if (own->messages[n].count > 0 || size_bytes == 0) continue;
      char *place = (char *)(is_packing ? small->from : small->to).address + block * size_bytes;
      memcpy(is_packing ? next : place, is_packing ? place : next, size_bytes);
      next += size_bytes;
    }
  }
}

static void mark(void *line, moment *now) {
  (void)line;
  now->seconds = clock_seconds();
}

static void start(void *line, shipment *cargo) {
  const exchange *what = cargo->what;
  message *messages = ((packing *)cargo->packing)->messages;
  bool is_root = what->how.kind == BROADCAST && what->how.root == world_standing().rank;
  mark(line, &cargo->started);
  copy_small_parcels(cargo, true);
  for (int n = 0; n <= what->members.count; n++) {
    message *next = &messages[n];
    if (next->count == 0) continue;
    if (n < what->members.count) {
      next->from = cargo->parcels[n].from.address;
      next->to = cargo->parcels[n].to.address;
      if (is_root) memcpy(next->to, next->from, (size_t)next->count * dtype_bytes(what->dtype));
    }
    courier_post(next);
  }
}

static void wait(void *line, shipment *cargo) {
  (void)line;
  const message *messages = ((const packing *)cargo->packing)->messages;
  cargo->landed = cargo->started;
  for (int n = 0; n <= cargo->what->members.count; n++) {
    if (messages[n].count == 0) continue;
    courier_await(&messages[n]);
    cargo->landed.seconds = messages[n].done_seconds;
  }
  copy_small_parcels(cargo, false);
}

const carrier MPI_CARRIER = {
    .open = open_line, .prepare = prepare, .start = start, .wait = wait, .mark = mark};
