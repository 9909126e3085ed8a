/* Tenter: a tensor compiler and runtime. This header brings in the whole API.
 *
 * A context holds options. A model is loaded with them and shared by any number of threads, each of
 * which runs it through a runner of its own. The three may be freed in any order. Tensors
 * belong to their context, and go with it.
 *
 * No function exits or aborts, and only tn_print prints. One that can fail returns a tn_status and
 * leaves a message with the context or runner that is its first argument. A NULL where something is
 * needed is TN_ERROR_ARGUMENT, or from a query 0, NULL or "". Strings are copied before a call
 * returns. */
#ifndef TENTER_TENTER_H
#define TENTER_TENTER_H

#include "tenter/array.h"
#include "tenter/aten.h"
#include "tenter/checkpoint.h"
#include "tenter/context.h"
#include "tenter/device.h"
#include "tenter/distributed.h"
#include "tenter/export.h"
#include "tenter/jit.h"
#include "tenter/kernel.h"
#include "tenter/language.h"
#include "tenter/model.h"
#include "tenter/ops.h"
#include "tenter/report.h"
#include "tenter/runner.h"
#include "tenter/tensor.h"
#include "tenter/tokenizer.h"
#include "tenter/transform.h"
#include "tenter/tune.h"
#include "tenter/types.h"

#endif
