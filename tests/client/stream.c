/* stream SOCKET: a line of input has 8 samples and a gain, and gets a line with the served filter's
 * answer or the failure. If the server has gone, it connects again. */
#include <ringkernel.h>
#include <stdio.h>

#include "filter.h"

static rk_client* client;
static const rk_handler* step;
static rk_error error;

static int connect_to(const char* path) {
  rk_close(client, NULL);
  return rk_connect(path, 60, &client, &error) || rk_set_spin(client, 1e-4, &error) ||
         rk_find(client, "step", filter_step_TYPES, &step, &error);
}

static int read_request(filter_step_request* request) {
  for (int i = 0; i < 8; ++i)
    if (scanf("%f", &request->samples[i]) != 1) return 0;
  return scanf("%lf", &request->gain) == 1;
}

int main(int count, char** arguments) {
  filter_step_request request;
  filter_step_reply reply;
  int failed = count != 2 || connect_to(arguments[1]);
  while (!failed && read_request(&request)) {
    const rk_status status =
        rk_call(client, step, &request, sizeof request, &reply, sizeof reply, RK_FOREVER, &error);
    if (status == RK_OK) {
      printf("%.9g %.9g %lld\n", reply.level[0], reply.level[1], (long long)reply.calls);
    } else {
      printf("%s %s\n", rk_status_name(status), error.message);
    }
    fflush(stdout);
    if (status == RK_GONE) failed = connect_to(arguments[1]);
  }
  if (failed) fprintf(stderr, "%s %s\n", rk_status_name(error.status), error.message);
  rk_close(client, NULL);
  return failed;
}
