/* The inside of a user's kernel: two texts, which are known to be right. */
#ifndef TENTER_DEVICE_KERNEL_H
#define TENTER_DEVICE_KERNEL_H

#include "device/device.h"
#include "tenter/kernel.h"

struct tn_kernel {
  handle self;
  tn_context *context;
  const char *name, *definition;
  text schedule;
  int input_count, output_count;
};

#endif
