/* The instruction sets that kernels are generated for, and what this machine has of them. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "runtime/cpu/cpu.h"
#include "runtime/host.h"
#include "runtime/world/world.h"

enum { MOST_THREADS = 1024, USUAL_L1_BYTES = 32 << 10, USUAL_L2_BYTES = 512 << 10 };

typedef struct architecture {
  const char *name;
  unsigned features;
  int vector_bytes, vector_registers;
} architecture;

/* The best first. */
static const architecture ARCHITECTURES[] = {
    {"avx512", HAS_AVX512 | HAS_AVX2, 64, 32},
    {"avx2", HAS_AVX2, 32, 16},
    {"neon", HAS_NEON, 16, 32},
    {"generic", 0, 16, 16},
};

#ifdef __x86_64__

static bool has_all(unsigned bits, unsigned wanted) {
  return (bits & wanted) == wanted;
}

/* An instruction set is usable only if the system saves its registers, which XCR0 tells. */
static unsigned host_features(void) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
  unsigned a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d)) return 0;
  if (!has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return 0;
  if (!has_all(b, bit_AVX2) || !has_all(saved, SAVES_YMM)) return 0;
  bool has_avx512 = has_all(b, bit_AVX512F | bit_AVX512VL | bit_AVX512BW | bit_AVX512DQ);
  return has_avx512 && has_all(saved, SAVES_ZMM) ? HAS_AVX512 | HAS_AVX2 : HAS_AVX2;
}

static const char *processor_name(arena *memory) {
  unsigned brand[13] = {0}, *part = brand;
  for (unsigned leaf = 0x80000002; leaf <= 0x80000004; leaf++, part += 4) {
    if (!__get_cpuid(leaf, &part[0], &part[1], &part[2], &part[3])) return "x86-64 processor";
  }
  const char *name = (const char *)brand;
  name += strspn(name, " ");
  int length = (int)strlen(name);
  while (length > 0 && name[length - 1] == ' ') length--;
  return format_string(memory, "%.*s", length, name);
}

#else

static unsigned host_features(void) {
#ifdef __aarch64__
  return HAS_NEON;
#else
  return 0;
#endif
}

static const char *processor_name(arena *memory) {
  (void)memory;
  return host_features() & HAS_NEON ? "ARM64 processor" : "processor";
}

#endif

static const architecture *host_architecture(void) {
  unsigned features = host_features();
  const architecture *best = ARCHITECTURES;
  while (best->features & ~features) best++;
  return best;
}

static const architecture *named_architecture(arena *memory, const char *name) {
  text names = {.memory = memory};
  for (int i = 0; i < COUNT_OF(ARCHITECTURES); i++) {
    if (strcmp(name, ARCHITECTURES[i].name) == 0) return &ARCHITECTURES[i];
    text_print(&names, "%s%s", i ? ", " : "", ARCHITECTURES[i].name);
  }
  raise_error(TN_ERROR_ARGUMENT, "arch %s is not one of the cpu device's: %s%s",
              quoted_string(memory, name), text_string(&names),
              strncmp(name, "sm_", 3) == 0 ? "; for a GPU, choose the device cuda" : "");
}

static int64_t cache_bytes(int question, int64_t usual_bytes) {
  long answer = sysconf(question);
  return answer > 0 ? answer : usual_bytes;
}

static target describe(const architecture *chosen, int64_t threads) {
  if (threads > MOST_THREADS) {
    raise_error(TN_ERROR_ARGUMENT, "threads is %lld; the most is %d", (long long)threads,
                MOST_THREADS);
  }
  target machine = {
      .language = LANGUAGE_C,
      .features = chosen->features,
      .shares_host_memory = true,
      .processors = (int)(threads > 0 ? threads : smaller(world_processors(), MOST_THREADS)),
      .vector_bytes = chosen->vector_bytes,
      .vector_registers = chosen->vector_registers,
      .access_bytes = chosen->vector_bytes,
      .shared_bytes = CPU_SHARED_BYTES,
      .l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, USUAL_L1_BYTES),
      .l2_bytes = smaller(cache_bytes(_SC_LEVEL2_CACHE_SIZE, USUAL_L2_BYTES), CPU_SHARED_BYTES / 2),
      .flops_per_processor = 3e9 * chosen->vector_bytes, /* two multiply-adds a cycle, at 3 GHz */
  };
  machine.bytes_per_second = 15e9 * (double)smaller(machine.processors, 6);
  snprintf(machine.architecture, sizeof machine.architecture, "%s", chosen->name);
  return machine;
}

target cpu_find_target(arena *memory, const options *settings) {
  bool is_named = settings->arch && settings->arch[0];
  return describe(is_named ? named_architecture(memory, settings->arch) : host_architecture(),
                  settings->threads);
}

void cpu_require_features(const target *machine) {
  if ((machine->features & ~host_features()) == 0) return;
  raise_error(TN_ERROR_DEVICE, "this CPU cannot run %s code; leave arch unset, or set it to %s",
              machine->architecture, host_architecture()->name);
}

void cpu_list_devices(arena *memory, const options *settings, driver_report *report) {
  target machine = describe(host_architecture(), settings->threads);
  PUSH(memory, report->devices, {processor_name(memory), machine, host_memory_bytes(false)});
}
