/* Metal has a target, so that its source can be generated, and nothing that could run it. */
#ifndef TENTER_RUNTIME_METAL_METAL_H
#define TENTER_RUNTIME_METAL_METAL_H

#include "runtime/driver.h"

extern const driver METAL_DRIVER;

#endif
