// How a long method gives way, and goes on in the next lease.
//
// It can pause at numbered points, each of which follows a barrier. Every thread of every block
// counts the same estimate of the work, so they agree on when to ask block 0 whether to leave. Each
// block then saves its values and its place. The next lease restores them, and skips to the point.
#pragma once

namespace rk::graph {

// Ends in a barrier, so that no thread changes what another has yet to test.
RK_DEVICE bool goes_on(bool condition) {
  __syncthreads();
  return condition;
}

template <bool kIsSpread, u32 kLoops, int kBetweenLooks>
struct Progress {
  struct Place {
    u32 point, failure;  // The point is 0 while the method runs.
    int steps[kLoops + 1];
  };

  const Crew<rk_shape>& crew;
  Place place{};
  int until_look = kBetweenLooks;

  RK_DEVICE bool is_skipping() const { return place.point; }

  // For a loop that has these points.
  RK_DEVICE bool enters(u32 first, u32 last, int& step) const {
    if (!is_skipping()) step = 0;
    return !is_skipping() || (first <= place.point && place.point <= last);
  }

  template <bool kLeads>
  RK_DEVICE bool pauses(const Frame& f, u32 point, int cycles_to_next) {
    if (is_skipping()) {
      if (place.point == point) place.point = 0;
      return false;
    }
    // It looks after the work, so that every lease does some.
    const bool is_due = until_look <= 0;
    until_look = (is_due ? kBetweenLooks : until_look) - cycles_to_next;
    if (!is_due || !must_leave<kLeads>(f)) return false;
    place.point = point;
    return true;
  }

  // The handover orders this before `restore`.
  RK_DEVICE void save(const Frame& f) {
    copy_values(saved(f), f.in_shared<Unit>(0));
    if (threadIdx.x != 0) return;
    place.failure = f.shared.failure;
    *(Place*)(saved(f) + kUnits) = place;
  }

  // Ends in a barrier.
  RK_DEVICE void restore(const Frame& f) {
    copy_values(f.in_shared<Unit>(0), saved(f));
    place = *(const Place*)(saved(f) + kUnits);
    if (threadIdx.x == 0) f.shared.failure = place.failure;
    __syncthreads();
  }

  static constexpr u32 kUnits = Graph::kValueBytes / sizeof(Unit);

  static RK_DEVICE Unit* saved(const Frame& f) {
    return (Unit*)((u8*)f.scratch + Graph::kSavedAt + u64(blockIdx.x) * Graph::kSavedBytes);
  }

  static RK_DEVICE void copy_values(Unit* to, const Unit* from) {
    // Every lane takes as many turns: see `assist`.
    for (u32 first = 0; first < kUnits; first += rk_shape::kThreads)
      if (const u32 k = first + threadIdx.x; k < kUnits) to[k] = from[k];
  }

  template <bool kLeads>
  RK_DEVICE bool must_leave(const Frame& f) const {
    bool must = kLeads && threadIdx.x == 0 && crew.watch.says_leave(crew.launch);
    if (kIsSpread) {
      const Exchange votes = Graph::next_exchange(f);
      if (threadIdx.x == 0) votes.post(blockIdx.x, must);
      votes.gather<rk_shape::kBlocks>([&](int, u32 bits) { must |= bits != 0; });
    }
    return barrier_count(must);
  }
};

}  // namespace rk::graph
