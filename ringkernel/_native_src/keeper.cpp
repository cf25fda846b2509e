#include "keeper.h"

#include <pthread.h>
#include <signal.h>

namespace rk {

std::atomic<Keeper*> Keeper::instance_{nullptr};

// A keeper is never freed: its thread may outlive main(), and in a forked child its mutex may be
// held by a thread that does not exist.
Keeper& Keeper::of_this_process() {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { instance_.store(nullptr); });
  Keeper* keeper = instance_.load();
  if (keeper) return *keeper;
  Keeper* const fresh = new Keeper;
  if (instance_.compare_exchange_strong(keeper, fresh)) return *fresh;
  delete fresh;
  return *keeper;
}

void Keeper::adopt(Channel& channel) {
  std::lock_guard lock(mutex_);
  if (!running_) std::thread([this] { run(); }).detach();
  running_ = true;
  channels_.push_back(&channel);
}

void Keeper::disown(const Channel& channel) {
  std::unique_lock lock(mutex_);
  const auto found = std::find(channels_.begin(), channels_.end(), &channel);
  if (found == channels_.end()) return;
  channels_.erase(found);
  poked_ = true;  // The round in progress may now skip a channel.
  poked_changed_.notify_one();
  while (visiting_ == &channel) visit_ended_.wait(lock);
}

void Keeper::visit_within(u64 delay_ns) {
  if (next_round_.load() <= now_ns() + delay_ns) return;
  std::lock_guard lock(mutex_);
  poked_ = true;
  poked_changed_.notify_one();
}

void Keeper::run() {
  pthread_setname_np(pthread_self(), "rk-keeper");
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);

  std::unique_lock lock(mutex_);
  for (;;) {
    // A channel that changes after its visit in this round sees kNever, and pokes.
    next_round_.store(kNever);
    poked_ = false;
    u64 next = kNever;
    for (size_t i = 0; i < channels_.size(); ++i) {
      Channel* const channel = channels_[i];
      if (channel->ended()) continue;
      visiting_ = channel;
      lock.unlock();
      next = std::min(next, channel->tend());
      lock.lock();
      visiting_ = nullptr;
      visit_ended_.notify_all();
    }
    next_round_.store(next);
    if (poked_) continue;
    if (next == kNever) {
      poked_changed_.wait(lock);
    } else {
      using namespace std::chrono;
      poked_changed_.wait_until(lock, steady_clock::time_point(nanoseconds(next)));
    }
  }
}

}  // namespace rk
