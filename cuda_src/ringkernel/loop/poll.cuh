// The warp that watches the host's ring and the inbox, and decides for the whole kernel between
// "these messages" and "leave".
//
// A read over PCIe takes more than a microsecond, so a look never waits for one read before it
// issues another. It reads the host's orders together with the first row of the next slot or,
// behind a backlog, of many slots. A kernel with an inbox looks there before each look at the host,
// and leaves the host alone for up to kWindowNs while other kernels or its timers keep it busy.
#pragma once

#include "link_poll.cuh"
#include "window.cuh"

namespace rk {

// Reading the orders and the clock lengthens a poll, so one look is usually several polls.
constexpr u32 kPollsPerLook = 8;

template <u32 kCells, class Actor>
class Poller {
  using Tail = rk::Tail<kCells, Actor::Shape::kThreads>;

 public:
  RK_DEVICE Poller(const wire::Launch& launch, const wire::ResumeState& resume_state,
                   Window<kCells>& window, LinkPoller<Actor>& links)
      : launch_(launch), window_(window), links_(links), entered_at_(clock_ns()) {
    host_seen_at_ = entered_at_;
    active_at_ = launch.renewal ? resume_state.active_at : entered_at_;
  }

  // Waits for requests from `next` on, whose slot is `slot`, and copies their first rows to the
  // window. Returns how many, or zero if the kernel must leave. `wide` says that several may be
  // there. A launch always gets one look, however short its lease. `source` is that of the last
  // message, which may be unfinished, and becomes that of the next.
  RK_DEVICE u32 wait(const wire::Position& next, const u64* slot, Tail& tail, bool wide,
                     u64 reply_buffers_taken, bool just_handled, bool is_resuming, u32& source) {
    if (just_handled) {
      active_at_ = clock_ns();
      if (has_passed(active_at_ - entered_at_, launch_.lease_ns)) return 0;
    }
    for (bool parking = false, announced = false;; wide = false) {
      links_.measure_room(is_resuming);
      if (links_.has_inbox() && look_in_inbox(is_resuming, source)) {
        if (parking || !just_handled) announce_staying(parking);
        return 1;
      }
      // Lane 0 reads `evict`, lane 1 the word after that, and lane 2 `relieved`.
      const u64 order = load_relaxed(lane() == 2 ? &resume_state_of(launch_).relieved
                                                 : &control().evict + lane() % 2);
      u32 count = wide ? look_wide(slot, next) : look(tail, next.stamp(), 1);
      if (__ballot_sync(kAllLanes, order >= launch_.generation) & 0b101) {
        // The last look may have found a message whose sender came too early to see `parked`.
        if (parking && lane() == 0) store_relaxed(&control().parked, 0);
        if (!is_resuming) links_.forgo_hosts_turn();
        return 0;
      }
      if (LinkPoller<Actor>::kSends && count) {
        __syncwarp();
        count = links_.admits(wire::Header{window_.headers[0]}.tag());
      }
      // A reply buffer is written only if this allows it, which keeps those stores behind the load.
      const u32 room = Actor::kHasReplyBuffers
                           ? launch_.geometry.reply_buffer_count -
                                 u32(reply_buffers_taken - __shfl_sync(kAllLanes, order, 1))
                           : kWindowSlots;
      if (Actor::kHasReplyBuffers) count = least(count, room);
      if (count) {
        if (parking || !just_handled) announce_staying(parking);
        return count;
      }
      if (parking) return 0;
      if (wide) continue;  // That look misses a request of several rows.
      // What these polls find needs no more tests, and so reaches its handler soonest.
      const bool takes_any = room && !links_.is_blocked() && (just_handled || announced);
      if (takes_any && launch_.idle_ns && !links_.has_inbox() &&
          look(tail, next.stamp(), kPollsPerLook - 1))
        return 1;
      const u64 now = clock_ns();
      // A kernel that is pushed back has not stalled.
      if (links_.is_blocked() && lane() == 0) store_relaxed(&control().heartbeat, now);
      if (has_passed(now - active_at_, launch_.idle_ns)) {
        announce_parking();
        parking = true;
      } else if (has_passed(now - entered_at_, launch_.lease_ns)) {
        return 0;
      } else if (!just_handled && !announced) {
        announce_staying(false);
        announced = true;
      }
      relax();
    }
  }

  RK_DEVICE u64 entered_at() const { return entered_at_; }
  // When the last message was handled.
  RK_DEVICE u64 active_at() const { return active_at_; }
  // In cycles, for a window of several.
  RK_DEVICE u32 window_read_at() const { return window_read_at_; }

 private:
  static RK_DEVICE u32 lane() { return threadIdx.x; }
  RK_DEVICE wire::Control& control() const { return *(wire::Control*)launch_.region; }
  // The lanes may read the clock at different times, and must still agree.
  static RK_DEVICE bool has_passed(u64 elapsed, u64 limit) {
    return __any_sync(kAllLanes, elapsed >= limit);
  }

  // If this finds nothing, a look at the host comes next.
  RK_DEVICE bool look_in_inbox(bool is_resuming, u32& source) {
    const bool is_hosts_turn =
        Inbox::is_link(source) && has_passed(active_at_ - host_seen_at_, kWindowNs);
    source = links_.look(source, is_resuming, is_hosts_turn, window_.headers[0], window_.row(0));
    if (source != Inbox::kHost) return true;
    links_.publish();
    host_seen_at_ = clock_ns();
    return false;
  }

  // The keeper renews no lease before `entered` says so. That comes only once the first look has
  // led somewhere, so a kernel that is slow to start cannot be evicted again and again unheard.
  RK_DEVICE void announce_staying(bool was_parking) const {
    if (lane() != 0) return;
    if (was_parking) store_relaxed(&control().parked, 0);
    store_relaxed(&control().entered, launch_.generation);
  }

  RK_DEVICE void announce_parking() const {
    if (lane() == 0) store_relaxed(&control().parked, launch_.generation);
    __syncwarp();
    // Publish `parked` before the last look at the ring. Pairs with the fence in Channel::send,
    // between storing a message and loading `parked`: one of the two always sees the other.
    fence_sequential();
    __syncwarp();
  }

  // One warp alone takes several cycles over each instruction, so this, the usual way for a
  // request to arrive, is kept to as few as possible.
  RK_DEVICE u32 look(Tail& tail, u32 stamp, u32 polls) {
    RK_NO_UNROLL
    for (;; relax()) {
      const wire::Cell cell = tail.poll_first_row();
      const wire::Header header = wire::header_of(cell);
      window_.row(0)[lane()] = wire::data_of(cell);
      if (lane() == 0) window_.headers[0] = header.bits;
      if (is_whole(header, stamp)) return 1;
      if (--polls == 0) return 0;
    }
  }

  // Given each lane's header, whether a row is valid up to its message's last cell or its own.
  static RK_DEVICE bool is_whole(wire::Header header, u32 stamp) {
    const bool valid = header.stamp() == stamp;
    const u32 valid_lanes = __ballot_sync(kAllLanes, valid);
    const u32 final_lanes =
        __ballot_sync(kAllLanes, valid && lane() + 1 >= least(header.words(), kWarp));
    // Adding one clears the run of valid lanes that starts at lane 0.
    return valid_lanes & ~(valid_lanes + 1) & final_lanes;
  }

  // Whether a message may need anything that the host wrote before it, outside its own cells.
  static RK_DEVICE bool reads_past_cells(wire::Header header) {
    const auto has_tensors = [](auto handler) { return decltype(handler)::kHasTensors; };
    return header.has(wire::Header::kOutside) ||
           with_handler(typename Actor::Handlers{}, header.tag(), has_tensors);
  }

  // Reads the first row of several back slots. Returns how many whole requests that found.
  RK_DEVICE u32 look_wide(const u64* slot, const wire::Position& next) {
    const u32 slots = least(launch_.geometry.capacity - next.back_slot, kWindowSlots);
    const u64* mine = slot + least(lane(), kCells - 1);
    const u32 stride = settled(launch_.geometry.slot_cells());
    wire::Cell cells[kWindowSlots];
    RK_UNROLL
    for (u32 k = 0; k < kWindowSlots; ++k) {
      // Acquires wait for each other, so there is just one. It brings the host's earlier scrubs.
      const u64* const cell = mine + least(k, slots - 1) * stride;
      cells[k] = k + 1 < kWindowSlots ? load_relaxed(cell) : load_acquire(cell);
    }

    // Lane k judges slot k.
    u32 late = 0;
    RK_UNROLL
    for (u32 k = 0; k < kWindowSlots; ++k) {
      const wire::Header header = wire::header_of(cells[k]);
      window_.row(k)[lane()] = wire::data_of(cells[k]);
      if (lane() == 0) window_.headers[k] = header.bits;
      const u32 late_lanes = __ballot_sync(kAllLanes, header.stamp() != next.stamp());
      late |= late_lanes & -(1u << lane() >> k & 1);
    }
    __syncwarp();
    const wire::Header header{window_.headers[lane() % kWindowSlots]};
    const bool is_here =
        lane() < slots && header.cells() <= kWarp && !(late << (kWarp - header.cells()));
    const u32 here = __ballot_sync(kAllLanes, is_here);
    const u32 followed = __ballot_sync(kAllLanes, header.has(wire::Header::kBacklog));
    const u32 count = __ffs(~(here & (followed << 1 | 1))) - 1;
    if (count) {
      // Makes acquires of all the loads above. Pairs with release_request in ring.cpp.
      if (__any_sync(kAllLanes, lane() < count && reads_past_cells(header)))
        fence_acquire_release();
      window_read_at_ = cycles();
    }
    return count;
  }

  const wire::Launch& launch_;
  Window<kCells>& window_;
  LinkPoller<Actor>& links_;
  u64 entered_at_, active_at_, host_seen_at_;
  u32 window_read_at_ = 0;
};

}  // namespace rk
