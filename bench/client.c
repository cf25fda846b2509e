/* The round trip of timing.py, from the C client. Returns 0 if every answer was right. */
#include <ringkernel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { kFloats = 16, kInputs = 7 };

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

int measure(const char* path, int count, const int64_t* pauses, int64_t* samples) {
  float requests[kInputs][kFloats], expected[kInputs][kFloats], reply[kFloats];
  for (int k = 0; k < kInputs; ++k)
    for (int i = 0; i < kFloats; ++i) expected[k][i] = 2 * (requests[k][i] = drand48());
  rk_client* client;
  const rk_handler* handler;
  rk_error error = {.message = "a wrong answer"};
  int failed = rk_connect(path, 10, &client, &error) ||
               rk_find(client, "double", "float32[16] -> float32[16]", &handler, &error);
  for (int index = 0; index < count && !failed; ++index) {
    for (const int64_t until = now() + pauses[index]; now() < until;) {
    }
    const int64_t began = now();
    failed = rk_call(client, handler, requests[index % kInputs], sizeof *requests, reply,
                     sizeof reply, 10, &error) ||
             memcmp(reply, expected[index % kInputs], sizeof reply);
    samples[index] = now() - began;
  }
  if (failed) fprintf(stderr, "%s\n", error.message);
  rk_close(client, NULL);
  return failed;
}
