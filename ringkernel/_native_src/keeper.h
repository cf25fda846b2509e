// The thread that renews leases and watches for faults. It never takes the GIL, so a kernel stays
// resident whatever Python does. A process has one.
#pragma once

#include <thread>

#include "channel.h"

namespace rk {

class Keeper {
 public:
  static Keeper& of_this_process();

  void adopt(Channel& channel);
  // Returns once the keeper is not tending `channel` and never will again.
  void disown(const Channel& channel);
  // Makes sure of a visit to every channel no later than this. Cheap if one is due anyway.
  void visit_within(u64 delay_ns);
  bool is_local() const { return this == instance_.load(std::memory_order_relaxed); }

 private:
  Keeper() = default;
  void run();

  static std::atomic<Keeper*> instance_;

  std::mutex mutex_;
  std::condition_variable poked_changed_, visit_ended_;
  std::vector<Channel*> channels_;
  const Channel* visiting_ = nullptr;
  bool running_ = false, poked_ = false;
  std::atomic<u64> next_round_{kNever};
};

}  // namespace rk
