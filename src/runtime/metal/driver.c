#include "runtime/metal/metal.h"

static _Noreturn void refuse(void) {
  raise_error(TN_ERROR_UNSUPPORTED,
              "the device metal is not available: Tenter has no Metal driver, since none could be "
              "tested. `tenter compile --device metal --depth source` prints the kernels");
}

static void list_no_devices(arena *memory, const options *settings, driver_report *report) {
  (void)memory, (void)settings, (void)report;
  refuse();
}

static target find_target(arena *memory, const options *settings) {
  (void)memory, (void)settings;
  target machine = plain_gpu(LANGUAGE_METAL);
  machine.lacks_erf = machine.lacks_f64 = machine.lacks_wide_atomics = true;
  return machine;
}

static toolchain find_toolchain(arena *memory, const options *settings, const target *machine) {
  (void)memory, (void)settings, (void)machine;
  refuse();
}

static void *open_device(arena *memory, const target *machine) {
  (void)memory, (void)machine;
  refuse();
}

/* The other calls need a toolchain or an open device. */
const driver METAL_DRIVER = {
    .name = "metal",
    .list_devices = list_no_devices,
    .find_target = find_target,
    .find_toolchain = find_toolchain,
    .open = open_device,
};
