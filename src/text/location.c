#include "text/location.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"

location locate_model(arena *memory, const char *path, bool maps) {
  struct stat about;
  if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) return (location){.folder = path};
  tn_text content = load_file(memory, path, NULL, maps);
  if (is_gguf(content)) return (location){.gguf_content = content};
  refuse_failed_download(content);
  const char *suffix = strrchr(path, '.'), *slash = strrchr(path, '/');
  if (!suffix || strcasecmp(suffix, ".json") != 0) {
    raise_error(TN_ERROR_FILE, "%s; give a GGUF file, or the folder that holds config.json",
                content.size_bytes ? "this is not a GGUF file" : "the file is empty");
  }
  if (!slash) return (location){".", .json_name = path};
  return (location){format_string(memory, "%.*s", (int)(slash - path), path),
                    .json_name = slash + 1};
}

field read_main_file(arena *memory, const location *where, const char *usual_name) {
  field file = field_read(memory, where->folder, where->json_name ? where->json_name : usual_name);
  if (!file.value) raise_error(TN_ERROR_FILE, "the folder has no %s", file.file);
  return file;
}

int64_t whole_number(double number, const char *name, int64_t least, int64_t most) {
  if (isnan(number)) raise_error(TN_ERROR_FILE, "%s is missing", name);
  if (number == floor(number) && number >= (double)least && number <= (double)most) {
    return (int64_t)number;
  }
  raise_error(TN_ERROR_FILE, "%s should be a whole number from %" PRId64 " to %" PRId64, name,
              least, most);
}
