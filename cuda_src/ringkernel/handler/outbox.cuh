// A kernel's ends of the links that it sends to. A body's sends are gathered in shared memory, and
// the polling warp passes them on when the body has returned.
#pragma once

#include "outcome.cuh"
#include "tracer.cuh"

namespace rk {

RK_DEVICE const wire::Wiring& wiring_of(const wire::Launch& launch) {
  return *(const wire::Wiring*)(launch.resume_state + wire::kWiringAt);
}

RK_DEVICE u64* slot_of(const wire::Link& link, u64 sequence) {
  const u32 slot = u32(sequence) & (link.depth - 1);
  return (u64*)(link.queue + wire::kLinkSlotsAt + slot * link.slot_bytes);
}

constexpr u32 kRowWords = wire::kRowCells - wire::kRowHead;

// `Shape` has kSends, the most that one message sends, and kSendBytes, the size of the largest.
template <class Shape, bool kSends = (Shape::kSends > 0)>
class Outbox {
 public:
  // For any thread of a body. `budget` has a byte for each outlet.
  template <class P>
  RK_DEVICE bool put(Outcome& outcome, u64 budget, u32 outlet, const void* value, bool names_one,
                     long long instance) {
    if (!names_one) instance = outcome.instance;
    if (atomicAdd(&outcome.sent[outlet], 1u) >= u8(budget >> 8 * outlet) ||
        !is_there(outlet, outcome.instance, instance)) {
      outcome.mark(Outcome::kMissent);
      return false;
    }
    Letter& letter = letters_[atomicAdd(&count_, 1u)];
    letter.outlet = outlet;
    letter.instance = u32(instance);
    typename P::Lengths lengths, touched;
    P::measure(value, lengths, touched);
    letter.bytes = P::each_piece(lengths, [&](u32 from, u32 at, u32 bytes) {
      constexpr u32 kStep = least<u32>(alignof(typename P::Type), sizeof(Unit));
      struct __attribute__((aligned(kStep), may_alias)) Step {
        u8 bytes[kStep];
      };
      for (u32 k = 0; k < bytes / kStep; ++k)
        ((Step*)((u8*)letter.words + at))[k] = ((const Step*)((const u8*)value + from))[k];
    });
    store_volatile(&outcome.emitted, 1);
    return true;
  }

  // The rest is for the polling warp.

  RK_DEVICE void open(const wire::Launch& launch) {
    const wire::Wiring& wiring = wiring_of(launch);
    const u32 lane = threadIdx.x;
    count_ = 0;
    link_count_ = wiring.link_count;
    route_count_ = wiring.route_count;
    routes_[lane] = wiring.routes[lane];
    links_[lane] = wiring.links[lane];
    if (lane < wiring.link_count) {
      sent_[lane] = load_relaxed(&((const wire::Tally*)links_[lane].tally)->sent);
      taken_[lane] = load_acquire((const u64*)links_[lane].queue);
    }
    __syncwarp();
  }

  // A bit for each outlet that leads to a link with too little room.
  RK_DEVICE u32 blocked_outlets() {
    const u32 lane = threadIdx.x;
    const auto is_full = [&] {
      return lane < link_count_ &&
             sent_[lane] + links_[lane].need > taken_[lane] + links_[lane].depth;
    };
    if (!__any_sync(kAllLanes, is_full())) return 0;
    // Pairs with the fence in Inbox::publish: the receiver has finished with these slots.
    if (is_full()) taken_[lane] = load_acquire((const u64*)links_[lane].queue);
    u32 outlets = is_full() ? links_[lane].outlets : 0;
    for (u32 by = 1; by < kWarp; by *= 2) outlets |= __shfl_xor_sync(kAllLanes, outlets, by);
    return outlets;
  }

  // `must_release` says that the receiver may read what the body wrote to Tensors.
  RK_DEVICE void flush(const wire::Launch& launch, const Outcome& outcome, Tracer& tracer,
                       bool must_release) {
    const u32 count = count_;
    for (u32 k = 0; k < count; ++k) {
      const Letter& letter = letters_[k];
      bool is_routed = false;
      for (u32 r = 0; r < route_count_; ++r) {
        const wire::Route& route = routes_[r];
        if (!route.carries(letter.outlet, outcome.instance)) continue;
        deliver(letter, route, outcome.clock, must_release);
        if (Tracer::writes(launch))
          tracer.note_send(launch, route.tag, links_[route.link].number, sent_[route.link] - 1);
        is_routed = true;
      }
      if (!is_routed && threadIdx.x == 0) atomicAdd(&resume_state_of(launch).dropped, 1ull);
    }
    __syncwarp();
    if (threadIdx.x == 0) count_ = 0;
  }

 private:
  struct Letter {
    alignas(wire::kUnitBytes) u32 words[round_up(most(Shape::kSendBytes / 4 + 1, kRowWords), 4)];
    u32 outlet, instance, bytes;
  };

  RK_DEVICE bool is_there(u32 outlet, u32 from, u64 instance) const {
    for (u32 r = 0; instance && r < route_count_; ++r) {
      const wire::Route& route = routes_[r];
      if (route.carries(outlet, from) && route.target == wire::kAnyInstance &&
          instance >= route.reach)
        return false;
    }
    return true;
  }

  RK_DEVICE void deliver(const Letter& letter, const wire::Route& route, u64 clock,
                         bool must_release) {
    const wire::Link& to = links_[route.link];
    const u32 lane = threadIdx.x;
    const u64 sequence = sent_[route.link];
    u64* const slot = slot_of(to, sequence);
    const auto header = wire::Header::make(route.tag | wire::Header::kOneWay, letter.bytes, 0);
    const bool is_long = Shape::kSendBytes > 4 * kRowWords && header.words() > kRowWords;
    if (is_long) {
      for (u32 word = kRowWords + lane; word < header.words(); word += kWarp)
        ((u32*)(slot + wire::kRowCells))[word - kRowWords] = letter.words[word];
      __syncwarp();
    }
    // Pairs with the acquire in Inbox::look.
    if (is_long || must_release) to.is_far ? fence_acquire_release() : fence_device();
    const u32 instance = route.target == wire::kAnyInstance ? letter.instance : route.target;
    const u32 head = lane == 0 ? header.bits : lane == 1 ? instance : u32(clock >> lane % 2 * 32);
    const u32 data = lane < wire::kRowHead ? head : letter.words[lane - wire::kRowHead];
    if (lane < to.row_cells) store_relaxed(slot + lane, stamped(data, u32(sequence + 1)));
    __syncwarp();
    if (lane == 0) store_relaxed(&((wire::Tally*)to.tally)->sent, sent_[route.link] = sequence + 1);
    __syncwarp();
  }

  Letter letters_[Shape::kSends];
  wire::Link links_[wire::kMaxLinks];
  wire::Route routes_[wire::kMaxRoutes];
  u64 sent_[wire::kMaxLinks], taken_[wire::kMaxLinks];
  u32 count_, link_count_, route_count_;
};

template <class Shape>
class Outbox<Shape, false> {};

// What `send` is made from.
template <class Shape>
struct Sender {
  Outbox<Shape>& outbox;
  Outcome& outcome;
  u64 budget;

  template <class P>
  RK_DEVICE bool put(u32 outlet, const void* value, bool names_one, long long instance) const {
    return outbox.template put<P>(outcome, budget, outlet, value, names_one, instance);
  }
};

}  // namespace rk
