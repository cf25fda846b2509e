// Answers each of the host's pings with the GPU's clock, which ties the two clocks together.
#include "ringkernel/platform.cuh"

struct Probe {
  rk::u64* words;  // Mapped memory: the host's ping, and a line further on the answer.
  rk::u64 patience_ns;
};

RK_ENTRY(32, 1, Probe, probe) {
  using namespace rk;
  if (threadIdx.x != 0) return;
  const u64 began = clock_ns();
  for (u64 answered = 0; clock_ns() - began < probe.patience_ns; relax()) {
    const u64 ping = load_acquire(probe.words);
    if (ping == wire::kNever) return;
    if (ping == answered) continue;
    answered = ping;
    store_relaxed(probe.words + 16, clock_ns());
  }
}
