/* Which commands of a batch may run at the same time. */
#ifndef TENTER_RUNTIME_PRECEDENCE_H
#define TENTER_RUNTIME_PRECEDENCE_H

#include "runtime/driver.h"

/* At most so many commands are under way together, and they are neighbours. */
enum { MOST_AT_ONCE = 8 };

/* Bit n stands for the command n + 1 places earlier. */
typedef struct precedence {
  uint16_t awaited; /* directly; none of these follows another */
  uint16_t earlier; /* all that has ended by then */
} precedence;

/* A command waits for those that touch its memory, unless both only read it. Launches that each
 * fill the machine keep their order too, since they could only hinder each other. The commands are
 * launches and copies on the device. */
void find_precedence(const command *commands, int count, const target *machine, precedence *found);

#endif
