// The kernel's private copy of the requests that it is about to handle, in shared memory.
#pragma once

#include "payload.cuh"

namespace rk {

// A row is the 32 cells that a warp reads with one load. A window is one request of any number of
// rows, or up to this many requests of one row each.
constexpr u32 kWindowSlots = 16;

// The polling warp writes it, but for the tail of a long request. After a barrier all may read it.
template <u32 kCells>
struct Window {
  alignas(wire::kUnitBytes) u32 count;  // Zero means leave.
  u32 source;                           // See Inbox.
  u32 headers[kWindowSlots];
  u32 number;  // Counts the windows that the polling warp has closed.
  u32 is_old;  // Set if its remaining requests are to be polled for again.
  alignas(wire::kUnitBytes) u32 words[round_up(most(kCells, (kWindowSlots * kWarp)), kWarp)];

  RK_DEVICE u32* row(u32 index) { return words + index * kWarp; }
};

RK_DEVICE u64* request_cells_at(const wire::Launch& launch, const wire::Position& position) {
  return (u64*)(launch.region + launch.geometry.slots) +
         position.slot() * launch.geometry.slot_cells();
}

// One thread's share of the cells after the first row of a request.
//
// Waiting for the header before reading them would take a second trip over PCIe, so as long a tail
// as the last request had is polled with the first row. A short one is the leading warp's own,
// because warps poll out of step and a request waits for the unluckiest. A long one is the others'.
template <u32 kCells, u32 kThreads>
class Tail {
  static constexpr u32 kShortCells = 4 * kWarp, kHelpers = kThreads - kWarp;
  static constexpr bool kHasHelpers = kHelpers && kCells > kShortCells;
  static constexpr u32 kLeadersEach = (least(kCells, kShortCells) - 1) / kWarp;
  static constexpr u32 kHelpersEach =
      kHasHelpers ? least((kCells - kWarp - 1) / most(kHelpers, 1u) + 1, 8u) : 0;

 public:
  // `guess` is how many cells to expect.
  RK_DEVICE Tail(Window<kCells>& window, const u64* slot, u32 stamp, u32 guess)
      : window_(window), slot_(slot), stamp_(stamp), guess_(guess) {}

  // For the leading warp: acquires a cell of the first row, with a short tail in flight meanwhile.
  RK_DEVICE wire::Cell poll_beside(const u64* cell) {
    if (kLeadersEach == 0 || guess_ <= kWarp || is_long(guess_)) return load_acquire(cell);
    wire::Cell found;
    poll<kLeadersEach, kWarp>(kWarp + threadIdx.x, guess_, [&] { found = load_acquire(cell); });
    return found;
  }

  // For the other warps. Returns when they have their cells or the window has closed.
  RK_DEVICE void help(u32 window_number) {
    if (!is_long(guess_)) return;
    while (!poll_as_helper(guess_) && load_volatile(&window_.number) == window_number) relax();
  }

  // For the whole block, once the first cell has been acquired and so the others must be there.
  RK_DEVICE void complete(u32 cells) {
    const bool by_helpers = is_long(most(cells, guess_)), leads = threadIdx.x < kWarp;
    if (by_helpers && !leads) poll_as_helper(cells);
    if (!by_helpers && leads) poll<kLeadersEach, kWarp>(kWarp + threadIdx.x, cells, [] {});
    const u32 polled = kWarp + (by_helpers ? kHelpersEach * kHelpers : kLeadersEach * kWarp);
    for (u32 cell = polled + threadIdx.x; cell < cells; cell += kThreads)
      window_.words[cell] = wire::data_of(load_relaxed(slot_ + cell));
    __syncthreads();
  }

 private:
  static RK_DEVICE bool is_long(u32 cells) { return kHasHelpers && cells > kShortCells; }
  RK_DEVICE bool poll_as_helper(u32 count) {
    return poll<kHelpersEach, kHelpers>(threadIdx.x, count, [] {});
  }

  // True if all of this thread's cells below `count` have arrived.
  template <u32 kEach, u32 kStride, class Meanwhile>
  RK_DEVICE bool poll(u32 first, u32 count, Meanwhile meanwhile) {
    wire::Cell cells[most(kEach, 1u)];
    u32 wanted = 0;
    RK_UNROLL
    for (u32 k = 0; k != kEach; ++k) {
      const bool missing = first + k * kStride < count && !(arrived_ >> k & 1);
      cells[k] = missing ? load_relaxed(slot_ + first + k * kStride) : 0;
      wanted |= u32(missing) << k;
    }
    meanwhile();
    RK_UNROLL
    for (u32 k = 0; k != kEach; ++k) {
      if (wire::header_of(cells[k]).stamp() != stamp_) continue;
      window_.words[first + k * kStride] = wire::data_of(cells[k]);
      arrived_ |= 1u << k;
    }
    return (wanted & ~arrived_) == 0;
  }

  Window<kCells>& window_;
  const u64* const slot_;
  const u32 stamp_, guess_;
  u32 arrived_ = 0;
};

}  // namespace rk
