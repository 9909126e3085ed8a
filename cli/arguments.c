/* Flags, and the help that describes them. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { MOST_RUNS = 10 * 1000 * 1000, HELP_COLUMN = 28 };

static const struct {
  const char *name, *value, *help;
} flags[] = {
#define X(id, name, value, help) {name, value, help},
    FLAGS(X)
#undef X
};

/* `-` and `_` are alike, and so are the letter cases. */
static bool is_named(const char *written, const char *name) {
  for (; *written && *name; written++, name++) {
    bool both_join = strchr("-_", *written) && strchr("-_", *name);
    if (!both_join && tolower((unsigned char)*written) != *name) return false;
  }
  return *written == *name;
}

/* The place of `written` in "a|b|c", or -1. */
static int place_among(const char *written, const char *choices) {
  for (int place = 0; *choices; place++) {
    size_t length = strcspn(choices, "|");
    char choice[64];
    snprintf(choice, sizeof choice, "%.*s", (int)length, choices);
    if (is_named(written, choice)) return place;
    choices += length + (choices[length] == '|');
  }
  return -1;
}

static bool takes_flag(const command *taker, flag which) {
  return taker->flags >> which & 1;
}

outcome refuse_value(flag which, const char *value, const char *wanted) {
  return complain(MISUSED, "--%s cannot be \"%s\"; it takes %s", flags[which].name, value,
                  wanted ? wanted : flags[which].value);
}

static outcome set_flag(invocation *call, flag which, const char *value) {
  call->given_flags |= 1U << which;
  call->values[which] = value;
  switch (which) {
    case FLAG_INPUT:
      call->inputs[call->input_count++] = value;
      return *value ? DONE : refuse_value(which, value, NULL);
    case FLAG_OUTPUT_DIR:
      call->output_dir = value;
      return *value ? DONE : refuse_value(which, value, NULL);
    case FLAG_RUNS: {
      char *end;
      long runs = strtol(value, &end, 10);
      call->runs = (int)runs;
      return !*end && runs >= 1 && runs <= MOST_RUNS
                 ? DONE
                 : refuse_value(which, value, "a whole number from 1 to 10000000");
    }
    case FLAG_EMIT: {
      int place = place_among(value, flags[which].value);
      call->emit = (tn_emit)place;
      return place >= 0 ? DONE : refuse_value(which, value, NULL);
    }
    case FLAG_OUTPUT: call->output = value; return *value ? DONE : refuse_value(which, value, NULL);
    case FLAG_DEPTH:
      if (place_among(value, flags[which].value) < 0) return refuse_value(which, value, NULL);
      return tn_set_option(call->context, "compile_depth", value) == TN_OK ? DONE : FAILED;
    case FLAG_MODE:
      call->mode = place_among(value, flags[which].value);
      return call->mode >= 0 ? DONE : refuse_value(which, value, NULL);
    case FLAG_TRACE:
      call->trace_path = value;
      return *value ? DONE : refuse_value(which, value, NULL);
    case FLAG_HTML: call->page_path = value; break;
    case FLAG_CSV: call->wants_csv = true; break;
    case FLAG_PROFILE: call->wants_profile = true; break;
    case FLAG_JSON: call->wants_json = true; break;
    default: break; /* the command reads it from `values` */
  }
  return DONE;
}

/* The words that are yet to be read. */
typedef struct word_list {
  char **next, **end;
} word_list;

static const char *take_word(word_list *words) {
  return words->next < words->end ? *words->next++ : NULL;
}

/* After --html, a word is the page's file if it cannot be the model's. */
static const char *take_page_path(const invocation *call, word_list *rest) {
  if (rest->next == rest->end || **rest->next == '-') return "";
  return call->operand || strstr(*rest->next, ".htm") ? take_word(rest) : "";
}

/* `value` is what followed a `=`, or NULL. */
static outcome read_command_flag(invocation *call, flag which, const char *value, word_list *rest) {
  const char *name = flags[which].name;
  if (!takes_flag(call->command, which)) {
    return complain(MISUSED, "%s does not take --%s", call->command->name, name);
  }
  if (!flags[which].value) {
    return value ? complain(MISUSED, "--%s takes no value", name) : set_flag(call, which, "");
  }
  if (!value) value = which == FLAG_HTML ? take_page_path(call, rest) : take_word(rest);
  if (!value) return complain(MISUSED, "--%s needs a value: %s", name, flags[which].value);
  return set_flag(call, which, value);
}

static outcome read_option(invocation *call, const char *name, const char *value, word_list *rest) {
  const tn_option *option;
  for (int n = 0; (option = tn_option_at(n)) && !is_named(name, option->name); n++) continue;
  if (option && !value) {
    bool is_switch = strcmp(option->values, "on|off") == 0;
    bool is_followed = rest->next < rest->end && place_among(*rest->next, option->values) >= 0;
    value = is_switch && !is_followed ? "on" : take_word(rest);
    if (!value) return complain(MISUSED, "--%s needs a value: %s", name, option->values);
  }
  if (tn_set_option(call->context, name, value ? value : "") == TN_OK) return DONE;
  char own_flags[512] = ""; /* the library can only suggest one of its options */
  for (flag which = 0; !option && which < FLAG_COUNT; which++) {
    if (!takes_flag(call->command, which)) continue;
    size_t length = strlen(own_flags);
    snprintf(own_flags + length, sizeof own_flags - length, "%s --%s",
             length ? "," : "; this command also takes", flags[which].name);
  }
  const char *message = tn_error_message(call->context);
  return complain(MISUSED, "%s%s", message, strchr(message, '?') ? "" : own_flags);
}

/* `word` is "name" or "name=value". */
static outcome read_flag(invocation *call, const char *word, word_list *rest) {
  char name[64];
  size_t length = strcspn(word, "=");
  snprintf(name, sizeof name, "%.*s", (int)length, word);
  const char *value = word[length] ? word + length + 1 : NULL;
  for (flag which = 0; which < FLAG_COUNT; which++) {
    if (is_named(name, flags[which].name)) return read_command_flag(call, which, value, rest);
  }
  return read_option(call, name, value, rest);
}

static outcome read_operand(invocation *call, const char *word) {
  if (call->operand || !call->command->operand) {
    return complain(MISUSED, "%s does not expect \"%s\"", call->command->name, word);
  }
  call->operand = word;
  return DONE;
}

outcome read_arguments(invocation *call, int count, char **words) {
  word_list rest = {words, words + count};
  bool has_flags = true;
  outcome result = DONE;
  for (const char *word; result == DONE && (word = take_word(&rest));) {
    if (!has_flags || word[0] != '-') {
      result = read_operand(call, word);
    } else if (strcmp(word, "--") == 0) {
      has_flags = false;
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
      call->wants_help = true;
    } else if (strcmp(word, "-o") == 0) {
      result = read_command_flag(call, FLAG_OUTPUT, NULL, &rest);
    } else if (word[1] == '-') {
      result = read_flag(call, word + 2, &rest);
    } else {
      result = complain(MISUSED, "there is no flag \"%s\"", word);
    }
  }
  return result;
}

int depth_of_option(const invocation *call) {
  const char *value;
  tn_get_option(call->context, "compile_depth", &value);
  return place_among(value, flags[FLAG_DEPTH].value);
}

/* ---- Help */

/* Ends a line that holds `width` characters so far with the help, or gives that a line of its own.
 */
static void print_help_column(FILE *out, int width, const char *help) {
  if (width > HELP_COLUMN - 2) width = fprintf(out, "\n") - 1;
  fprintf(out, "%*s%s\n", HELP_COLUMN - width, "", help);
}

/* "  --cache-dir DIR". Returns its width. */
static int print_flag(FILE *out, const char *name, const char *value) {
  int width = fprintf(out, "  --");
  for (; *name; name++) width += fprintf(out, "%c", *name == '_' ? '-' : *name);
  return width + (value ? fprintf(out, " %s", value) : 0);
}

void print_help(FILE *out, const command *commands, int count) {
  fputs("Tenter compiles ONNX models to kernels for the CPU or a GPU, and runs them.\n\n", out);
  fputs("usage: tenter COMMAND [FLAG]...    tenter --help    tenter --version\n\n", out);
  for (const command *next = commands; next < commands + count; next++) {
    int width = fprintf(out, "tenter %s %s", next->name, next->operand ? next->operand : "");
    print_help_column(out, width, next->help);
    for (flag which = 0; which < FLAG_COUNT; which++) {
      if (!takes_flag(next, which)) continue;
      width = print_flag(out, flags[which].name, flags[which].value);
      print_help_column(out, width, flags[which].help);
    }
  }
  fputs("\nOptions, for every command. Each is also a variable, such as TENTER_CACHE_DIR.\n", out);
  const tn_option *option;
  for (int n = 0; (option = tn_option_at(n)); n++) {
    print_help_column(out, print_flag(out, option->name, option->values), option->help);
  }
  fputs("\nExit status: 0 done, 1 the input or a check failed, 2 wrong usage.\n", out);
}

outcome command_options(invocation *call) {
  (void)call;
  const tn_option *option;
  for (int n = 0; (option = tn_option_at(n)); n++) {
    printf("%s%s\n  %s\n", n ? "\n" : "", option->name, option->help);
    print_help_column(stdout, print_flag(stdout, option->name, NULL), option->values);
    int width = printf("  TENTER_");
    for (const char *at = option->name; *at; at++) width += printf("%c", toupper(*at));
    printf("%*sdefault: %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "",
           *option->default_value ? option->default_value : "empty");
  }
  return DONE;
}
