/* Compiles the text of LLVM IR to an object file, within this process. */
#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/host.h"
#include "runtime/llvm/api.h"
#include "runtime/llvm/llvm.h"

target llvm_find_target(arena *memory, const options *settings) {
  target machine = cpu_find_target(memory, settings);
  machine.language = LANGUAGE_LLVM;
  return machine;
}

void llvm_list_devices(arena *memory, const options *settings, driver_report *report) {
  llvm_start();
  cpu_list_devices(memory, settings, report);
  FOR_EACH (found, report->devices) found->machine.language = LANGUAGE_LLVM;
}

/* The toolchain's flags. */
enum { PROCESSOR, FEATURES, PASSES };

/* Kernels are vectorised and tiled already, so they need few of the usual passes. */
static const char OPTIMISING_PASSES[] =
    "function(sroa,early-cse<memssa>,simplifycfg,instsimplify,loop-mssa(licm),"
    "loop-unroll<O2;no-partial;no-runtime;no-peeling>,early-cse,loop-mssa(licm),simplifycfg)";

toolchain llvm_find_toolchain(arena *memory, const options *settings, const target *machine) {
  toolchain tools = {.path = llvm_start()->path};
  bool is_wide = machine->features & HAS_AVX512, is_x86 = machine->features & HAS_AVX2;
#ifndef __x86_64__
  if (is_x86) cpu_require_features(machine);
#endif
  PUSH(memory, tools.flags, is_x86 ? "x86-64-v3" : "generic");
  PUSH(memory, tools.flags, is_wide ? "+avx512f,+avx512vl,+avx512bw,+avx512dq" : "");
  PUSH(memory, tools.flags, settings->llvm_opt ? OPTIMISING_PASSES : "function(sroa)");
  return tools;
}

typedef struct translation {
  const llvm_api *api;
  arena *scratch;
  char *message; /* LLVM's, of the latest call that gives one */
} translation;

static void *own(const translation *job, void (*release)(void *), void *made) {
  arena_defer(job->scratch, release, made);
  return made;
}

static void check(translation *job, bool has_failed, const char *doing) {
  if (job->message) own(job, job->api->DisposeMessage, job->message);
  if (has_failed) {
    raise_error(TN_ERROR_COMPILER, "LLVM failed to %s:%s", doing,
                first_lines(job->scratch, job->message ? job->message : ""));
  }
  job->message = NULL;
}

/* LLVM would end the process over a module that breaks its rules, so that is checked first. The
 * context owns the module, and parsing consumes the buffer. */
static void *parse(translation *job, const char *source) {
  const llvm_api *api = job->api;
  void *context = own(job, api->ContextDispose, api->ContextCreate()), *module = NULL;
  void *buffer = api->CreateMemoryBufferWithMemoryRangeCopy(source, strlen(source), "kernels.ll");
  check(job, api->ParseIRInContext(context, buffer, &module, &job->message), "read the kernels");
  check(job, api->VerifyModule(module, LLVM_RETURN_STATUS, &job->message), "verify the kernels");
  return module;
}

/* The code model is the large one, since the linker may put code and constants far apart. */
static void *aim(translation *job, const toolchain *tools, void *module) {
  const llvm_api *api = job->api;
  const char *triple = own(job, api->DisposeMessage, api->GetDefaultTargetTriple());
  void *family = NULL;
  check(job, api->GetTargetFromTriple(triple, &family, &job->message), "find this processor");
  const char *const *flags = tools->flags.items;
  void *machine = own(job, api->DisposeTargetMachine,
                      api->CreateTargetMachine(family, triple, flags[PROCESSOR], flags[FEATURES],
                                               LLVM_USUAL_EFFORT, LLVM_STATIC, LLVM_LARGE_MODEL));
  api->SetTarget(module, triple);
  api->SetModuleDataLayout(module,
                           own(job, api->DisposeTargetData, api->CreateTargetDataLayout(machine)));
  return machine;
}

binary llvm_compile(arena *memory, const toolchain *tools, const char *source) {
  const llvm_api *api = llvm_start();
  translation job = {api, arena_create_child(memory), NULL};
  void *module = parse(&job, source), *object = NULL;
  void *machine = aim(&job, tools, module);
  void *choices = own(&job, api->DisposePassBuilderOptions, api->CreatePassBuilderOptions());
  llvm_check(api->RunPasses(module, tools->flags.items[PASSES], machine, choices), "optimise");
  check(&job,
        api->TargetMachineEmitToMemoryBuffer(machine, module, LLVM_OBJECT_FILE, &job.message,
                                             &object),
        "generate code");
  own(&job, api->DisposeMemoryBuffer, object);
  binary made = {.size_bytes = api->GetBufferSize(object)};
  made.bytes = arena_copy(memory, api->GetBufferStart(object), made.size_bytes);
  arena_destroy(job.scratch);
  return made;
}
