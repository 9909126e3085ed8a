/* A signal that ends the command first lets a compilation stop its compilers and clear up. */
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cli.h"

/* A compilation that has compilers running asks more often than this. */
static const double asking_seconds = 0.5;

static volatile sig_atomic_t received;
static _Atomic double last_asked;

static int was_signalled(void *user) {
  (void)user;
  last_asked = seconds_now();
  return received;
}

void end_if_signalled(void) {
  if (!received) return;
  signal(received, SIG_DFL);
  raise(received);
}

/* The alarm is for a compilation that had just ended, or cannot be stopped. */
static void receive(int number) {
  bool can_wait = !received && seconds_now() - last_asked < asking_seconds;
  if (!received) received = number;
  if (can_wait) {
    alarm(1);
  } else {
    end_if_signalled();
  }
}

void watch_signals(tn_context *context) {
  static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM};
  for (int n = 0; n < COUNT_OF(numbers); n++) {
    struct sigaction action = {.sa_handler = receive, .sa_flags = SA_RESTART}, before;
    sigaction(numbers[n], NULL, &before);
    if (before.sa_handler != SIG_IGN) sigaction(numbers[n], &action, NULL);
  }
  tn_set_interrupt(context, was_signalled, NULL);
}
