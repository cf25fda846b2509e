// Everything that the host has of one kernel: its rings, its residency and how it ended.
// Nothing here knows Python, and every function may be called from any thread.
#pragma once

#include <condition_variable>

#include "emit_ring.h"
#include "geometry.h"
#include "residency.h"
#include "ring.h"

namespace rk {

class Keeper;

class Channel;

// A link that leads to a kernel. Whoever sets a feed keeps both of these alive.
struct Feed {
  const wire::Tally* tally;
  const Channel* sender;
};

class Channel {
 public:
  // `region` must be zeroed, and stay mapped for as long as the channel lives.
  Channel(u8* region, const wire::Launch& launch, Format format, Keeper& keeper);

  // After an accepted message the sender must call `wake` if `residency.needs_waking()`.
  Ring::Answer send(const Request& request, Ticket* ticket) {
    const Ring::Answer answer = ring.send(request, ticket);
    // Orders the message before the load of `parked`. Pairs with the fence in
    // Poller::announce_parking: one of the two always sees the other. It does the same for the
    // load of the holds, against the fence in `release`.
    fence_sequential();
    return answer;
  }
  // Launches a parked kernel. May block in the driver.
  void wake();
  // The same, by the keeper, so that it never blocks.
  void wake_soon();
  // What a waiter does between two looks. It leaves the driver to the keeper.
  template <class OnArrival>
  void collect(OnArrival on_arrival) {
    // A kernel that ran out of reply buffers parks with messages left, and no sender is there to
    // see it.
    const bool parked = has_reply_buffers_ && residency.needs_waking();
    ring.collect(on_arrival);
    if (parked && ring.has_unfinished()) wake_soon();
  }
  void collect() {
    collect([] {});
  }

  void hold(Hold kind);
  // With `warm`, a parked kernel is launched even if it has no messages.
  void release(Hold kind, bool warm);
  // Fails every unfinished message, and refuses new ones.
  void end();
  // After this an error does not end the channel: a supervisor is to replace the device.
  void supervise() { supervised_.store(true); }
  bool ended() const { return ended_.load(); }
  // False in a forked child, which has neither the region nor the keeper.
  bool is_local() const;

  // `sends` says whether any links lead from this kernel.
  void connect(std::vector<Feed> feeds, bool sends);

  // The keeper's visit. Returns the time of the next.
  u64 tend();

  // The bell tells one listener that there are failures to report or that the kernel has ended.
  void ring_bell();
  bool bell_rang() { return bell_.load() && bell_.exchange(false); }
  void await_bell();

  Ring ring;
  EmitRing emits;
  Residency residency;

 private:
  struct Mail {
    bool is_expected, is_waiting;
    u64 taken;
  };

  void advance(bool has_work);
  bool is_doomed() const { return residency.error() && !supervised_.load(); }
  Mail survey();

  Keeper& keeper_;
  const u64 idle_ns_;
  const bool has_reply_buffers_;
  std::atomic<bool> ended_{false}, supervised_{false};
  u64 finished_at_last_visit_ = 0;

  std::mutex feeds_mutex_;
  std::vector<Feed> feeds_;
  std::atomic<bool> sends_{false};

  std::mutex bell_mutex_;
  std::condition_variable bell_changed_;
  std::atomic<bool> bell_{false};
};

}  // namespace rk
