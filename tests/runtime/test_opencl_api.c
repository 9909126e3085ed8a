/* Our declarations of OpenCL against Khronos's own, where those are installed. */
#include "runtime/opencl/api.h"
#include "support/harness.h"

#define CL_TARGET_OPENCL_VERSION 120
#if __has_include(<CL/cl.h>)
#include <CL/cl.h>
#endif

static void constants_match_the_headers(arena *memory) {
  (void)memory;
#ifdef CL_VERSION_1_2
#define X(name, theirs, value) assert_int_equal(name, theirs);
  OPENCL_CONSTANTS(X)
#undef X
#else
  skip();
#endif
}

TEST_MAIN(TEST(constants_match_the_headers))
