// threads SOCKET: three threads share a client, with several messages in flight each, until the
// server goes. It says when it is under way, and at the end whether each call had a number of its
// own.
#include <ringkernel.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "filter.h"

namespace {

rk_client* client;
const rk_handler* step;
std::atomic<int> answered{0};

bool succeeded(rk_status status, const rk_error& error) {
  if (status == RK_OK || status == RK_GONE) return status == RK_OK;
  std::fprintf(stderr, "%s %s\n", rk_status_name(status), error.message);
  std::exit(1);
}

void work(std::vector<long long>& numbers) {
  filter_step_request request{};
  filter_step_reply reply;
  rk_error error;
  const auto note = [&](rk_status status) {
    if (!succeeded(status, error)) return false;
    numbers.push_back(reply.calls);
    if (++answered == 60) std::puts("under way"), std::fflush(stdout);
    return true;
  };
  do {
    rk_ticket tickets[4];
    for (rk_ticket& ticket : tickets)
      succeeded(rk_submit(client, step, &request, sizeof request, 60, &ticket, &error), error);
    for (const rk_ticket ticket : tickets)
      if (ticket) note(rk_poll(client, ticket, &reply, sizeof reply, 60, &error));
  } while (note(rk_call(client, step, &request, sizeof request, &reply, sizeof reply, 60, &error)));
}

}  // namespace

int main(int, char** arguments) {
  rk_error error;
  succeeded(rk_connect(arguments[1], 60, &client, &error), error);
  succeeded(rk_set_spin(client, 1e-4, &error), error);
  succeeded(rk_find(client, "step", filter_step_TYPES, &step, &error), error);
  std::vector<long long> numbers[3], all;
  std::vector<std::thread> threads;
  for (auto& own : numbers) threads.emplace_back(work, std::ref(own));
  for (auto& thread : threads) thread.join();
  rk_close(client, nullptr);
  for (const auto& own : numbers) {
    if (!std::is_sorted(own.begin(), own.end())) return 2;
    all.insert(all.end(), own.begin(), own.end());
  }
  std::sort(all.begin(), all.end());
  for (size_t k = 1; k < all.size(); ++k)
    if (all[k] != all[k - 1] + 1) return 3;
  std::printf("%zu answers, in order\n", all.size());
}
