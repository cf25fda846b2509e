// `ctx`: what a body knows about the threads that run it.
#pragma once

#include "platform.cuh"

namespace rk {

enum class Scope { kThread, kBlock };

// What became of the current message. In shared memory; any thread of the handler writes it.
struct Outcome {
  u32 failed;
  int code;
  u32 emitted;
};

// first, first + step, ... below `limit`.
template <class Index>
struct Range {
  Index first, step, limit;

  struct End {};
  RK_DEVICE Range begin() const { return *this; }
  RK_DEVICE End end() const { return {}; }
  RK_DEVICE bool operator!=(End) const { return first < limit; }
  RK_DEVICE Index operator*() const { return first; }
  RK_DEVICE void operator++() { first += step; }
};

// A barrier inside a body. Warps that have returned from the body wait in `finish_body`, where they
// count as arrived, just as warps that have left an ordinary kernel do. Part of a warp cannot do
// that: the GPU holds its lanes where the paths join, until the rest of the warp is there too.
RK_DEVICE void sync_body() { barrier_vote(false); }

// A body with no `return` in it gets the plain barrier, which is measurably faster.
template <bool kMayReturn>
RK_DEVICE void finish_body() {
  mark_returned(true);
  if (kMayReturn) {
    while (!barrier_vote(true)) {
    }
  } else {
    __syncthreads();
  }
  mark_returned(false);
}

// The `ctx` of `resume` and `suspend`, which have no message to fail.
template <Scope kScope, u32 kThreads>
struct Team {
  RK_DEVICE int rank() const {
    // The remainder changes nothing. It lets the compiler see that a short range is no loop.
    return kScope == Scope::kThread ? 0 : int(threadIdx.x % kThreads);
  }
  constexpr int size() const { return kScope == Scope::kThread ? 1 : int(kThreads); }
  RK_DEVICE bool leader() const { return rank() == 0; }
  template <class Count>
  RK_DEVICE auto range(Count count) const {
    using Index = decltype(count + 0);
    return Range<Index>{Index(rank()), Index(size()), count};
  }
  RK_DEVICE void sync() const {
    if (kScope != Scope::kThread) sync_body();
  }
};

template <Scope kScope, u32 kThreads>
class Context : public Team<kScope, kThreads> {
 public:
  RK_DEVICE explicit Context(Outcome& outcome) : outcome_(outcome) {}

  // The first code given is the one that the sender gets.
  RK_DEVICE void fail(int code) const {
    if (atomicExch(&outcome_.failed, 1u) == 0) outcome_.code = code;
  }

 private:
  Outcome& outcome_;
};

}  // namespace rk
