// What the polling warp needs to know of other kernels: whether they have sent a message, and
// whether they have room for what a message's handler may send.
#pragma once

#include "body.cuh"
#include "inbox.cuh"

namespace rk {

// After a message from a link, the next often follows at once. This many polls take about 5 µs.
constexpr u32 kPollsWhileHot = 16;

template <class Actor>
class LinkPoller {
  using Shape = typename Actor::Shape;

 public:
  static constexpr bool kSends = Shape::kSends > 0;

  RK_DEVICE LinkPoller(const wire::Launch& launch, Inbox& inbox, Outbox<Shape>& outbox)
      : launch_(launch), inbox_(inbox), outbox_(outbox), inlets_(wiring_of(launch).inlet_count) {}

  RK_DEVICE bool has_inlets() const { return inlets_; }

  // The rest is for the polling warp. `source` is that of an unfinished message, if there is one.
  RK_DEVICE void open(u32 source) {
    if constexpr (kSends) outbox_.open(launch_);
    if (inlets_) inbox_.open(launch_, inlets_, source);
  }

  // Once for each look. An unfinished message still has the room that it began with.
  RK_DEVICE void measure_room(bool is_resuming) {
    if constexpr (kSends) blocked_ = is_resuming ? 0 : outbox_.blocked_outlets();
  }
  RK_DEVICE bool is_blocked() const { return kSends && blocked_; }

  RK_DEVICE bool admits(u32 tag) const {
    return !is_blocked() || !with_handler(typename Actor::Handlers{}, tag, [&](auto handler) {
      return (outlets_of(decltype(handler)::kBudget) & blocked_) != 0;
    });
  }

  RK_DEVICE u32 look(bool is_hot, u32& header, u32* words) {
    __syncwarp();
    return inbox_.look(inlets_, is_hot ? kPollsWhileHot : 1, header, words,
                       [&](u32 tag) { return admits(tag); });
  }

  RK_DEVICE void publish() {
    if (inlets_) inbox_.publish(inlets_);
    __syncwarp();
  }

 private:
  static constexpr u32 outlets_of(u64 budget) {
    return budget ? u32(u8(budget) != 0) | outlets_of(budget >> 8) << 1 : 0;
  }

  const wire::Launch& launch_;
  Inbox& inbox_;
  Outbox<Shape>& outbox_;
  const u32 inlets_;
  u32 blocked_ = 0;
};

}  // namespace rk
