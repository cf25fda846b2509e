/* quiet SOCKET PAUSE: connects, and from then on dies of any system call but the one that exits.
 * It sends every kind of message, with PAUSE milliseconds before each round. The exit status is 0
 * if all were answered rightly and nothing was allocated. */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <ringkernel.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "quiet.h"

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);
static volatile int allocations;
void* malloc(size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return ++allocations, __libc_realloc(old, size); }

/* Where the clock has no vDSO, reading it is a system call that no library can avoid. */
static void forbid_system_calls(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
    _exit(2);
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

#define CHECK(condition) \
  if (!(condition)) _exit(__LINE__)

int main(int count, char** arguments) {
  static quiet_echo_request sent;
  static quiet_echo_reply back;
  rk_client* client;
  const rk_handler *add, *echo, *fail;
  rk_error error;
  CHECK(count == 3 && !rk_connect(arguments[1], 60, &client, NULL));
  CHECK(!rk_set_spin(client, RK_FOREVER, NULL) && allocations > 0);
  const double pause = atof(arguments[2]);
  allocations = 0;
  forbid_system_calls();
  CHECK(!rk_find(client, "add", quiet_add_TYPES, &add, NULL));
  CHECK(!rk_find(client, "echo", quiet_echo_TYPES, &echo, NULL));
  CHECK(!rk_find(client, "fail", quiet_fail_TYPES, &fail, NULL));
  for (int32_t round = 1; round <= 12; ++round) {
    int64_t one = 1, total;
    rk_ticket ticket;
    rk_status status;
    for (const double until = milliseconds() + pause; milliseconds() < until;) {
    }
    CHECK(!rk_call(client, add, &one, 8, &total, 8, 60, &error) && total == 2 * round - 1);
    memset(sent.data, round, sent.length = round * round * 100);
    CHECK(!rk_submit(client, echo, &sent, sizeof sent, 60, &ticket, &error));
    while ((status = rk_poll(client, ticket, &back, sizeof back, 0, &error)) == RK_PENDING) {
    }
    CHECK(!status && back.length == sent.length && !memcmp(back.data, sent.data, sent.length));
    CHECK(rk_call(client, fail, &round, 4, &total, 8, 60, &error) == RK_FAILED);
    CHECK(error.code == round);
  }
  CHECK(allocations == 0);
  _exit(0);
}
