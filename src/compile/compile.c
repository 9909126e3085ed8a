#include "compile/compile.h"

const compilation *compile(const compile_request *request) {
  (void)request;
  raise_error(TN_ERROR_UNSUPPORTED, "this build generates no kernels; use the reference device");
}
