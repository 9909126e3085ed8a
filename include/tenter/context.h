/* A context: options, and the last error. It belongs to one thread at a time. */
#ifndef TENTER_CONTEXT_H
#define TENTER_CONTEXT_H

#include "tenter/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_context tn_context;

/* "MAJOR.MINOR.PATCH" */
TN_API const char *tn_version(void);

/* Starts from the default options, overridden by TENTER_* variables. NULL if memory ran out.
 * If a variable is wrong, tn_error_message says so, and so does every call that can fail. */
TN_API tn_context *tn_context_create(void);
TN_API void tn_context_free(tn_context *context);

/* Why the last call that took this context failed, or "". Valid until the next such call. */
TN_API const char *tn_error_message(const tn_context *context);

/* ---- Options. A model keeps the options and the callbacks that it was loaded with. */

/* Tenter owns these, and later releases may add fields. */
typedef struct tn_option {
  const char *name;
  const char *values; /* "on|off" for a switch; else "cpu|cuda|reference", "N", "PATH"... */
  const char *default_value;
  const char *help;
} tn_option;

/* Each option in turn; NULL past the last. */
TN_API const tn_option *tn_option_at(int index);

/* Names and choices ignore letter case, and `-` may stand for `_`. A failure changes nothing. */
TN_API tn_status tn_set_option(tn_context *context, const char *name, const char *value);

/* The option's value, as tn_set_option would take it. The text lasts as a report does. */
TN_API tn_status tn_get_option(tn_context *context, const char *name, const char **value);

/* For programs, not libraries: also obeys variables such as DEBUG=2 and CUDA=1, for the options
 * that nothing else has set. A value that is plainly meant for another program is ignored. */
TN_API tn_status tn_read_short_names(tn_context *context);

/* Values are fixed for good. */
typedef enum tn_log_level { TN_LOG_WARNING = 0, TN_LOG_INFO = 1, TN_LOG_DEBUG = 2 } tn_log_level;

/* Takes warnings, and whatever the debugging options ask to see; NULL sends them to stderr, as at
 * first. A message may have many lines, and has no last line break. The callback is called on the
 * thread whose work it is about, and must not call Tenter. */
typedef void tn_log_callback(void *user, tn_log_level level, const char *message);
TN_API void tn_set_log(tn_context *context, tn_log_callback *callback, void *user);

/* Called now and then during a compilation, on the thread that caused it. It must not use the model
 * that is being compiled. `user` must stay valid while a model may call it. */
typedef void tn_progress_callback(void *user, const char *stage, int done, int total);
TN_API void tn_set_progress(tn_context *context, tn_progress_callback *callback, void *user);

/* Asked likewise, some ten times a second or more. An answer other than 0 stops the compilation,
 * which then fails with TN_ERROR_CANCELLED and leaves no process or temporary file. */
typedef int tn_interrupt_callback(void *user);
TN_API void tn_set_interrupt(tn_context *context, tn_interrupt_callback *callback, void *user);

/* ---- Reports. Their text is for people, and its wording may change. The context owns it, until
 * the next report that it is asked for. */

/* Each driver, with the devices that it finds or the reason why it finds none. */
TN_API tn_status tn_describe_devices(tn_context *context, const char **report);

/* Where compiled kernels are kept, and how much is there. */
TN_API tn_status tn_describe_cache(tn_context *context, const char **report);

/* Deletes the compiled kernels, and no other file. `report` may be NULL. */
TN_API tn_status tn_clear_cache(tn_context *context, const char **report);

#ifdef __cplusplus
}
#endif

#endif
