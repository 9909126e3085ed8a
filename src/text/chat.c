/* The two chat formats. Their special tokens are put in by number, and all that lies between is
 * encoded as plain text, so that no message can pass for the end of a turn. */
#include <string.h>

#include "text/tokenizer.h"

/* A turn is: start, role, [end of role], gap, content, end, [gap between turns]. */
typedef struct chat_format {
  const char *opening, *start, *role_end, *gap, *end, *between;
  bool trims;
} chat_format;

static const chat_format formats[] = {
    {NULL, "<|im_start|>", NULL, "\n", "<|im_end|>", "\n", false},
    {"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "\n\n", "<|eot_id|>", "",
     true},
};

static int32_t marker(const tn_tokenizer *in, const char *spelling) {
  return spelling ? find_added_token(in, text_of_string(spelling)) : NO_TOKEN;
}

bool is_chat_marker(const tn_tokenizer *in, int32_t id) {
  for (const chat_format *next = formats; next < formats + COUNT_OF(formats); next++) {
    const char *const spellings[] = {next->opening, next->start, next->role_end, next->end};
    for (int n = 0; n < COUNT_OF(spellings); n++) {
      if (id == marker(in, spellings[n])) return true;
    }
  }
  return false;
}

bool ends_turn(const tn_tokenizer *in, int32_t id) {
  for (int n = 0; n < COUNT_OF(formats); n++) {
    if (id == marker(in, formats[n].end)) return true;
  }
  return false;
}

static const chat_format *find_format(const tn_tokenizer *in) {
  for (const chat_format *next = formats; next < formats + COUNT_OF(formats); next++) {
    bool is_ruled_out = in->chat_template && !strstr(in->chat_template, next->start);
    if (!is_ruled_out && marker(in, next->start) != NO_TOKEN && marker(in, next->end) != NO_TOKEN) {
      return next;
    }
  }
  raise_error(TN_ERROR_UNSUPPORTED,
              "the model's chat format is neither ChatML nor Llama 3's; give it a plain prompt");
}

static void add_marker(encoder *job, const char *spelling) {
  int32_t id = marker(job->tokenizer, spelling);
  if (id != NO_TOKEN) PUSH(job->memory, job->tokens, id);
}

static void add_heading(encoder *job, const chat_format *format, const char *role,
                        tn_text content) {
  add_marker(job, format->start);
  text body = {.memory = job->memory};
  if (format->role_end) {
    encode_text(job, text_of_string(role), false);
    add_marker(job, format->role_end);
  } else {
    text_append(&body, role);
  }
  text_append(&body, format->gap);
  if (format->trims) content = trim_start(trim_end(content));
  if (content.size_bytes > 0) text_append_bytes(&body, content.bytes, content.size_bytes);
  encode_text(job, text_content(&body), false);
}

static void add_turn(encoder *job, const chat_format *format, tn_message message) {
  add_heading(job, format, message.role, message.content);
  add_marker(job, format->end);
  encode_text(job, text_of_string(format->between), false);
}

/* A ChatML template may spell out, in one string, the system's message for chats without one. */
static void add_usual_system_turn(encoder *job, const chat_format *format) {
  static const char heading[] = "<|im_start|>system";
  const char *at = format->role_end ? NULL : job->tokenizer->chat_template;
  while (at && (at = strstr(at, heading))) {
    at += strlen(heading);
    at += *at == '\n' ? 1 : strncmp(at, "\\n", 2) == 0 ? 2 : 0;
    tn_text content = {at, strcspn(at, "<'\"{\\")};
    if (!content.size_bytes ||
        strncmp(at + content.size_bytes, format->end, strlen(format->end)) != 0)
      continue;
    require_utf8(content, "the chat template");
    add_turn(job, format, (tn_message){"system", content});
    return;
  }
}

/* ChatML has no opening of its own, but a model that was tuned to it may keep its start token. */
static void add_opening(encoder *job, const chat_format *format) {
  const tn_tokenizer *in = job->tokenizer;
  if (format->opening) {
    add_marker(job, format->opening);
  } else if (in->start != NO_TOKEN && in->chat_template && strstr(in->chat_template, "bos_token")) {
    PUSH(job->memory, job->tokens, in->start);
  }
}

void encode_chat(encoder *job, const tn_message *messages, int count) {
  const chat_format *format = find_format(job->tokenizer);
  add_opening(job, format);
  if (count == 0 || strcmp(messages[0].role, "system") != 0) add_usual_system_turn(job, format);
  for (int n = 0; n < count; n++) add_turn(job, format, messages[n]);
  add_heading(job, format, "assistant", text_of_string(""));
}
