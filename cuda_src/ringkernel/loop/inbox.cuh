// Where messages come from besides the host: a kernel's ends of the links that lead to it, and its
// timers. In shared memory, and the polling warp's to write.
#pragma once

#include "../handler/outbox.cuh"
#include "timers.cuh"

namespace rk {

// Who a request is for, and when it was sent.
struct Envelope {
  u32 instance;
  u64 clock;
};

class Inbox {
 public:
  // A message's source is kHost, 1 + the index of its link, or kTimer + the index of its timer.
  static constexpr u32 kHost = 0, kTimer = 1 + wire::kMaxLinks;
  // Timers are asked first, then links, then the host, unless one of those two is owed a turn.
  static constexpr u32 kLinksTurn = 1, kHostsTurn = 2;

  static RK_DEVICE bool is_link(u32 source) { return source != kHost && source < kTimer; }

  RK_DEVICE void open(const wire::Launch& launch, u32 count, u32 first_source) {
    const u32 lane = threadIdx.x;
    if (lane < count) {
      links_[lane] = wiring_of(launch).inlets[lane];
      taken_[lane] = published_[lane] = load_acquire((const u64*)links_[lane].queue);
      failures_[lane] = 0;
    }
    turn_ = is_link(first_source) ? first_source - 1 : 0;
    owed_ = resume_state_of(launch).owed;
    __syncwarp();
  }

  RK_DEVICE u32 owed() const { return owed_; }
  RK_DEVICE void owe(u32 turns) {
    __syncwarp();
    if (threadIdx.x == 0) owed_ = turns;
    __syncwarp();
  }

  // Makes a message of a timer's run, and returns its source. The links and the host come before
  // the next, so that a handler which outlasts its period shuts nobody out.
  RK_DEVICE u32 begin_run(const wire::Launch& launch, u32 index, u32& header_bits) {
    owe(kLinksTurn | kHostsTurn);
    if (threadIdx.x == 0) {
      const wire::Timer& timer = Timers(launch)[index];
      header_bits = wire::Header::make(timer.tag | wire::Header::kOneWay, 0, 0).bits;
      head_[1] = timer.instance;
      head_[2] = head_[3] = 0;
      Timers(launch).begin();
    }
    return kTimer + index;
  }

  // Polls up to `polls` times for a message whose tag `admits` allows, and copies its header and
  // first words. Returns its source, or kHost if there is none. The links take turns.
  template <class Admits>
  RK_DEVICE u32 look(u32 count, u32 polls, u32& header_bits, u32* words, Admits admits) {
    const u32 lane = threadIdx.x, mine = least(lane, count - 1);
    const u64* const head = slot_of(links_[mine], taken_[mine]);
    const u32 head_stamp = u32(taken_[mine]) + 1;
    for (u32 turn = turn_;;) {
      const u64* const cell_at =
          slot_of(links_[turn], taken_[turn]) + least(lane, links_[turn].row_cells - 1u);
      const u32 stamp = u32(taken_[turn]) + 1;
      u32 others = 0;
      while (!others) {
        const u64 first = count > 1 ? load_relaxed(head) : 0;
        // Pairs with the fence in Outbox::deliver.
        const u64 cell = load_acquire(cell_at);
        if (count > 1) {
          const bool is_there = stamp_of(first) == head_stamp && lane < count && lane != turn;
          others = __ballot_sync(kAllLanes, is_there && admits(wire::Header{u32(first)}.tag()));
        }
        const bool is_whole = stamp_of(cell) == stamp;
        if (__all_sync(kAllLanes, is_whole && (lane || admits(wire::Header{u32(cell)}.tag())))) {
          (lane < wire::kRowHead ? head_[lane] : words[lane - wire::kRowHead]) = u32(cell);
          if (lane == 0) header_bits = u32(cell);
          if (lane == 0) turn_ = others ? next_of(others, turn) : turn;
          return 1 + turn;
        }
        if (!others && --polls == 0) return kHost;
        relax();
      }
      turn = next_of(others, turn);
    }
  }

  RK_DEVICE Envelope envelope() const { return {head_[1], u64(head_[3]) << 32 | head_[2]}; }

  // For the whole block: copies the rest of a long message. Ends in a barrier.
  template <u32 kThreads>
  RK_DEVICE void complete(u32 source, u32* words, u32 count) const {
    const u32* rest =
        (const u32*)(slot_of(links_[source - 1], taken_[source - 1]) + wire::kRowCells);
    for (u32 word = kRowWords + threadIdx.x; word < count; word += kThreads)
      words[word] = rest[word - kRowWords];
    __syncthreads();
  }

  // These two are as an Event has them.
  RK_DEVICE u32 link_number(u32 source) const {
    return source < kTimer ? links_[source - 1].number : 1 + source - kTimer;
  }
  RK_DEVICE u64 sequence(const wire::Launch& launch, u32 source) const {
    if (source < kTimer) return taken_[source - 1];
    const wire::Timer& timer = Timers(launch)[source - kTimer];
    return timer.earlier_runs + timer.runs;
  }

  // For thread 0, when a message has been handled. `failure` is zero, or as Tally::failure.
  RK_DEVICE void finish(const wire::Launch& launch, u32 source, u64 failure) {
    if (source >= kTimer) return Timers(launch).finish(source - kTimer, failure);
    ++taken_[source - 1];
    if (!failure) return;
    ++failures_[source - 1];
    store_relaxed(&((wire::Tally*)links_[source - 1].tally)->failure, failure);
  }

  // Tells the senders and the host how far it has got. This needs a fence, so it is left until the
  // kernel has run out of messages or is due to look at the host anyway.
  RK_DEVICE void publish(u32 count) {
    const u32 lane = threadIdx.x;
    __syncwarp();
    if (lane >= count || published_[lane] == taken_[lane]) return;
    wire::Tally& tally = *(wire::Tally*)links_[lane].tally;
    if (failures_[lane])
      store_relaxed(&tally.failed, load_relaxed(&tally.failed) + failures_[lane]);
    // Pairs with the acquires in Outbox::blocked_outlets and Channel::survey. Whoever sees a
    // message taken also sees what its handler sent.
    fence_acquire_release();
    store_relaxed((u64*)links_[lane].queue, taken_[lane]);
    store_relaxed(&tally.taken, published_[lane] = taken_[lane]);
    failures_[lane] = 0;
  }

 private:
  static RK_DEVICE u32 next_of(u32 links, u32 turn) {
    const u32 later = links >> turn << turn;
    return __ffs(later ? later : links) - 1;
  }

  wire::Link links_[wire::kMaxLinks];
  u64 taken_[wire::kMaxLinks], published_[wire::kMaxLinks];
  u32 failures_[wire::kMaxLinks];
  u32 head_[wire::kRowHead];
  u32 turn_;
  u32 owed_;
};

}  // namespace rk
