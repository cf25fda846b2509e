// The thread that passes messages between clients' rings and one kernel's.
//
// It spins while any client is active and sleeps once all have parked. Only it reads a client's
// memory, so the device never sees a message that has not been checked.
#pragma once

#include "client_ring.h"

namespace rk {

class Forwarder {
 public:
  Forwarder(Channel& channel, ClientFormat format, u64 idle_ns)
      : channel_(channel), format_(std::move(format)), idle_ns_(idle_ns) {}

  // Returns after `stop`, once the messages that have been passed on have had their replies, or
  // `patience_ns` has gone by.
  void run();
  void stop(u64 patience_ns);
  // Serves the client that has the region in `file`, until `socket` is closed. False if the region
  // cannot be mapped.
  bool attend(int file, int socket);

 private:
  class Line;

  void signal();
  bool sweep(const std::vector<ClientRing*>& awake, bool takes_requests);

  Channel& channel_;
  const ClientFormat format_;
  const u64 idle_ns_;
  size_t first_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<ClientRing>> clients_;
  std::atomic<bool> has_news_{false};
  std::atomic<u64> stop_at_{kNever};
};

}  // namespace rk
