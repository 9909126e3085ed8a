/* Compiles an export's sources into a shared library. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "export/bundle.h"
#include "runtime/cpu/cpu.h"
#include "runtime/host.h"

/* The library binds its own names to itself, so that two with one prefix can share a process. */
static const char *const FLAGS[] = {
    "-O2",      "-w",   "-pipe", "-fPIC", "-shared", "-s", "-Wl,-Bsymbolic", "-Wl,--as-needed",
    "-pthread", "-ldl", "-lm",
};

static void write_source(arena *scratch, const char *path, const new_file *source) {
  int file = open_in(scratch, path, O_WRONLY | O_CREAT);
  bool is_written = file >= 0;
  for (int n = 0; n < source->piece_count && is_written; n++) {
    is_written = write_fully(file, source->pieces[n].bytes, source->pieces[n].size_bytes);
  }
  if (is_written) return;
  raise_error(TN_ERROR_FILE, "cannot write %s (%s); set TMPDIR to a folder with room", path,
              strerror(errno));
}

void link_library(bundle *whole, const char *name) {
  arena *memory = whole->memory, *scratch = arena_create_child(memory);
  const char *folder = create_private_folder(scratch);
  toolchain tools = {.path = whole->tools.path};
  FOR_EACH (source, whole->files) {
    const char *path = format_string(scratch, "%s/%s", folder, source->path);
    write_source(scratch, path, source);
    if (is_c_source(source)) PUSH(scratch, tools.flags, path);
  }
  for (int n = 0; n < COUNT_OF(FLAGS); n++) PUSH(scratch, tools.flags, FLAGS[n]);
  progress_report(whole->request->watcher, "compiling the library", 0, 1);
  binary library = cpu_compile(memory, &tools, "");
  arena_destroy(scratch);

  file_piece *content = NEW(memory, file_piece);
  *content = (file_piece){library.bytes, library.size_bytes};
  whole->files.count = 0;
  PUSH(memory, whole->files, (new_file){name, content, 1});
  add_text_file(memory, &whole->files, format_string(memory, "%s.h", whole->stem),
                print_header(whole));
}
