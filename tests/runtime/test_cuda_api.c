/* Our declarations of the driver API against NVIDIA's own, where the toolkit is installed. */
#include <dlfcn.h>
#include <string.h>

#include "runtime/cuda/api.h"
#include "support/harness.h"

#define TOOLKIT_HEADER "/usr/local/cuda/include/cuda.h"
#if __has_include(TOOLKIT_HEADER)
#include TOOLKIT_HEADER

#define SPELLING(symbol) #symbol
#define EXPANDED(name) SPELLING(name)

static void declarations_match_the_toolkit(arena *memory) {
  (void)memory;
#define X(name, theirs, value) assert_int_equal(name, theirs);
  CUDA_CONSTANTS(X)
#undef X
  /* The header maps each name to its newest symbol. These are in the newest drivers only, and
   * do nothing more that is needed. */
#undef cuGraphAddKernelNode
#undef cuGraphExecKernelNodeSetParams
#undef cuEventElapsedTime
#define X(name, suffix, parameters) assert_string_equal(#name #suffix, EXPANDED(name));
  CUDA_FUNCTIONS(X)
#undef X
  assert_string_equal(CUDA_EDGE_ADDER, EXPANDED(cuGraphAddDependencies));
  assert_int_equal(sizeof(cuda_edge), sizeof(CUgraphEdgeData));
  assert_int_equal(sizeof(cuda_kernel_node), sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
  assert_int_equal(sizeof(cuda_copy_node), sizeof(CUDA_MEMCPY3D));
  assert_int_equal(offsetof(cuda_copy_node, to.address), offsetof(CUDA_MEMCPY3D, dstDevice));
  void *stub = dlopen("/usr/local/cuda/lib64/stubs/libcuda.so", RTLD_NOW);
  if (!stub) return;
#define X(name, suffix, parameters) assert_non_null(dlsym(stub, #name #suffix));
  CUDA_FUNCTIONS(X)
#undef X
  dlclose(stub);
}

#else

static void declarations_match_the_toolkit(arena *memory) {
  (void)memory;
  skip();
}

#endif

TEST_MAIN(TEST(declarations_match_the_toolkit))
