// What the polling warp needs to know besides the host's ring: whether a timer is due or another
// kernel has sent a message, and whether other kernels have room for what a handler may send.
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

  RK_DEVICE bool has_inbox() const { return inlets_ | launch_.timers; }

  // The rest is for the polling warp. `source` is that of an unfinished message, if there is one.
  RK_DEVICE void open(u32 source) {
    if constexpr (kSends) outbox_.open(launch_);
    if (has_inbox()) inbox_.open(launch_, inlets_, source);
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

  // Returns the source of a message, or kHost if a look at the host is next. `last` is the source
  // of the message just handled, or kHost, or with `is_resuming` that of the unfinished one.
  RK_DEVICE u32 look(u32 last, bool is_resuming, bool is_hosts_turn, u32& header, u32* words) {
    if (is_resuming && last == Inbox::kHost) return last;
    const auto is_admitted = [&](u32 tag) { return admits(tag); };
    __syncwarp();
    const u32 owed = is_resuming ? 0 : inbox_.owed() | is_hosts_turn * Inbox::kHostsTurn;
    u32 timer = is_resuming && last >= Inbox::kTimer ? last - Inbox::kTimer : Timers::kNone;
    if (launch_.timers && !owed && !is_resuming) timer = Timers(launch_).take_due(is_admitted);
    if (timer != Timers::kNone) return inbox_.begin_run(launch_, timer, header);
    const u32 polls = Inbox::is_link(last) ? kPollsWhileHot : 1;
    const u32 source = inlets_ && owed != Inbox::kHostsTurn
                           ? inbox_.look(inlets_, polls, header, words, is_admitted)
                           : Inbox::kHost;
    if (owed) inbox_.owe(source == Inbox::kHost ? 0 : owed & Inbox::kHostsTurn);
    return source;
  }

  // With slow handlers a lease has only one look, so turns are owed from one lease to the next.
  RK_DEVICE void leave(bool owes_host) {
    if (has_inbox() && threadIdx.x == 0)
      resume_state_of(launch_).owed = inbox_.owed() | owes_host * Inbox::kHostsTurn;
    publish();
  }
  // For a look at the host that found only the order to leave.
  RK_DEVICE void forgo_hosts_turn() {
    if (has_inbox()) inbox_.owe(Inbox::kHostsTurn);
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
