/* Our declarations of NCCL against NVIDIA's own, where the header is installed beside the toolkit.
 */
#include "runtime/world/nccl.h"
#include "support/harness.h"

#if __has_include(<nccl.h>) && __has_include(<cuda.h>)
#include <cuda.h>
#include <nccl.h>

static void declarations_match_the_header(arena *memory) {
  (void)memory;
#define X(name, theirs, value) assert_int_equal(name, theirs);
  NCCL_CONSTANTS(X)
#undef X
#define X(name, parameters) assert_int_equal(sizeof(&name), sizeof(void *));
  NCCL_FUNCTIONS(X)
  NCCL_DRIVER_FUNCTIONS(X)
#undef X
  assert_int_equal(sizeof(nccl_id), sizeof(ncclUniqueId));
  assert_int_equal(NCCL_STREAM_NOT_READY, CUDA_ERROR_NOT_READY);
}

#else

static void declarations_match_the_header(arena *memory) {
  (void)memory;
  skip();
}

#endif

TEST_MAIN(TEST(declarations_match_the_header))
