/* Identifiers for a kernel's values and variables: by role, unique, and stable from run to run. */
#ifndef TENTER_LOWERED_NAMES_H
#define TENTER_LOWERED_NAMES_H

#include "lowered/lowered.h"

typedef struct names names;

names *names_create(const lowered_kernel *code);

/* Keeps the words, which spaces separate, from being given out as they stand. */
void names_reserve(names *given, const char *words);

/* Names are given out in the order that they are first asked for. */
const char *value_name(names *given, const value *of);

/* An expr_namer, whose state is the names. */
const char *variable_name(const expr *variable, void *given);

#endif
