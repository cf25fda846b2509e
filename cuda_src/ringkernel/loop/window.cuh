// The kernel's private copy of the requests that it is about to handle, in shared memory.
#pragma once

#include "../handler/payload.cuh"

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
  static constexpr u32 kLeadersEach = (least(kCells, kShortCells) - 1) / kWarp + 1;
  static constexpr u32 kHelpersEach =
      kHasHelpers ? least((kCells - kWarp - 1) / most(kHelpers, 1u) + 1, 8u) : 1;

 public:
  // `guess` is how many cells to expect.
  RK_DEVICE Tail(Window<kCells>& window, const u64* slot, u32 stamp, u32 guess)
      : window_(window), slot_(slot), stamp_(stamp), guess_(guess) {}

  // For the leading warp: acquires its cell of the first row, with a short tail in flight too.
  // Pairs with release_request in ring.cpp.
  RK_DEVICE wire::Cell poll_first_row() {
    if (kCells <= kWarp || guess_ <= kWarp || is_long(guess_))
      return load_acquire(slot_ + least(threadIdx.x, kCells - 1));
    return poll<kLeadersEach, kWarp, load_acquire>(guess_);
  }

  // For the other warps. Returns when they have their cells or the window has closed.
  RK_DEVICE void help(u32 window_number) {
    if (!is_long(guess_) || threadIdx.x >= guess_) return;
    for (;; relax()) {
      poll<kHelpersEach, kHelpers, load_relaxed>(guess_);
      if (has_all_ || load_volatile(&window_.number) != window_number) return;
    }
  }

  // For the whole block, once the first cell has been acquired and so the others must be there.
  RK_DEVICE void complete(u32 cells) {
    const bool by_helpers = is_long(most(cells, guess_)), leads = threadIdx.x < kWarp;
    if (!has_all_ && threadIdx.x < cells) {
      if (by_helpers && !leads) poll<kHelpersEach, kHelpers, load_relaxed>(cells);
      if (!by_helpers && leads) poll<kLeadersEach, kWarp, load_relaxed>(cells);
    }
    const u32 polled = by_helpers ? kWarp + kHelpersEach * kHelpers : kLeadersEach * kWarp;
    if constexpr (kCells > (kHasHelpers ? kWarp + kHelpersEach * kHelpers : kLeadersEach * kWarp)) {
      for (u32 cell = polled + threadIdx.x; cell < cells; cell += kThreads)
        window_.words[cell] = wire::data_of(load_relaxed(slot_ + cell));
    }
    __syncthreads();
  }

 private:
  static RK_DEVICE bool is_long(u32 cells) { return kHasHelpers && cells > kShortCells; }

  // Reads this thread's cells below `count`, and returns the first.
  //
  // That one is loaded last, and the others are judged by its header. If any could be judged by
  // itself, the compiler would be free to wait for it before it issued the next load.
  template <u32 kEach, u32 kStride, u64 (*kLoadFirst)(const u64*)>
  RK_DEVICE wire::Cell poll(u32 count) {
    const auto index = [](u32 k) { return threadIdx.x + k * kStride; };
    const u64* const mine = slot_ + threadIdx.x;
    wire::Cell cells[kEach];
    RK_UNROLL
    for (u32 k = 1; k < kEach; ++k)
      cells[k] = index(k) < count ? load_relaxed(mine + k * kStride) : 0;
    const wire::Header header = wire::header_of(cells[0] = kLoadFirst(mine));
    u32 differs = header.stamp() ^ stamp_;
    RK_UNROLL
    for (u32 k = 1; k < kEach; ++k)
      if (index(k) < header.words()) differs |= wire::header_of(cells[k]).bits ^ header.bits;
    has_all_ = !differs;
    RK_UNROLL
    for (u32 k = 0; k < kEach; ++k)
      if (has_all_ && index(k) < count) window_.words[index(k)] = wire::data_of(cells[k]);
    return cells[0];
  }

  Window<kCells>& window_;
  const u64* const slot_;
  const u32 stamp_, guess_;
  bool has_all_ = false;
};

}  // namespace rk
