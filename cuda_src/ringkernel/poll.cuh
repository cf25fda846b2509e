// The warp that watches the host's ring, and decides for the whole kernel between "these messages"
// and "leave".
//
// A read over PCIe takes more than a microsecond, so a poll never waits for one read before it
// issues another. It reads the host's orders and whole rows of cells, one cell a lane: either as
// many rows of the next slot as the last request had, or, behind a backlog, one row of many slots.
#pragma once

#include "payload.cuh"

namespace rk {

constexpr u32 kWindowSlots = 16;
constexpr u32 kPollsPerLook = 8;

// The kernel's private copy of the requests that it is about to handle. In shared memory: the
// polling warp writes it, and after a barrier the whole block reads it.
template <u32 kCells>
struct Window {
  static constexpr u32 kRows = round_up(kCells, kWarp) / kWarp;
  static constexpr u32 kSkew = 3;  // Puts each payload, which follows a header, on a 16-byte line.

  alignas(wire::kUnitBytes) u32 words[kSkew + most(kRows, kWindowSlots) * kWarp + 1];

  // How many requests there are; zero means leave. Beside the first header, so one load gets both.
  RK_DEVICE u32& count() { return words[kSkew - 1]; }
  RK_DEVICE u32* row(u32 index) { return words + kSkew + index * kWarp; }
};

template <u32 kCells, bool kHasBays>
class Poller {
  static constexpr u32 kRows = Window<kCells>::kRows;

 public:
  RK_DEVICE Poller(const wire::Launch& launch, const wire::Ledger& ledger, Window<kCells>& window)
      : launch_(launch), window_(window), rows_(most(ledger.rows, 1u)), entered_at_(clock_ns()) {
    active_at_ = launch.renewal ? ledger.active_at : entered_at_;
  }

  // Waits for requests from `next` on and copies them to the window. Returns how many, or zero if
  // the kernel must leave. A launch always gets one look, however short its lease.
  RK_DEVICE u32 wait(const wire::Position& next, u64 bays_taken, bool just_handled) {
    if (just_handled) {
      active_at_ = clock_ns();
      if (__any_sync(kAllLanes, active_at_ - entered_at_ >= launch_.lease_ns)) return 0;
    }
    const u64* slot = (const u64*)(launch_.region + launch_.geometry.slots) +
                      next.slot * launch_.geometry.slot_cells();
    arrived_ = 0;
    for (bool parking = false;;) {
      const u64 order = load_relaxed(&control().evict + lane() % 2);
      // Reading the orders and the clock lengthens a poll, so a look is usually several polls.
      const u32 polls = parking || launch_.idle_ns == 0 ? 1 : kPollsPerLook;
      u32 count = backlog_                 ? look_wide(slot, next)
                  : kRows == 1 || rows_ == 1 ? look_short(slot, next.stamp(), polls)
                                             : look_deep(slot, next.stamp());
      if (__ballot_sync(kAllLanes, order >= launch_.generation) & 1) return 0;
      if (kHasBays) {
        // The bay is written only if this test passes, which keeps those stores behind this load.
        const u64 in_use = bays_taken - __shfl_sync(kAllLanes, order, 1);
        count = u32(least<u64>(count, launch_.geometry.bay_count - in_use));
      }
      if (count) {
        if (parking && lane() == 0) store_relaxed(&control().parked, 0);
        return count;
      }
      if (parking) {
        if (!look_again_) return 0;
        continue;
      }
      const u64 now = clock_ns();
      if (__any_sync(kAllLanes, now - active_at_ >= launch_.idle_ns)) {
        announce_parking();
        parking = true;
      } else if (__any_sync(kAllLanes, now - entered_at_ >= launch_.lease_ns)) {
        return 0;
      }
      relax();
    }
  }

  // When a window of several requests was read.
  RK_DEVICE u64 window_opened_at() const { return active_at_; }

  RK_DEVICE void save(wire::Ledger& ledger) const {
    ledger.active_at = active_at_;
    ledger.rows = rows_;
  }

 private:
  static RK_DEVICE u32 lane() { return threadIdx.x; }
  RK_DEVICE wire::Control& control() const { return *(wire::Control*)launch_.region; }

  RK_DEVICE void announce_parking() const {
    if (lane() == 0) store_relaxed(&control().parked, launch_.generation);
    __syncwarp();
    // Publish `parked` before the last look at the ring. Pairs with the fence in Channel::send,
    // between storing a message and loading `parked`: one of the two always sees the other.
    fence_sequential();
    __syncwarp();
  }

  // Polls the first row of a slot. One warp alone takes several cycles over each instruction, so
  // this, the usual way for a request to arrive, is kept to as few as possible.
  RK_DEVICE u32 look_short(const u64* slot, u32 stamp, u32 polls) {
    const u64* mine = slot + least(lane(), kCells - 1);
    look_again_ = false;
    for (;; relax()) {
      // Pairs with the release in Ring::write_request.
      const wire::Cell cell = load_acquire(mine);
      window_.row(0)[lane()] = wire::data_of(cell);
      const u32 late = __ballot_sync(kAllLanes, wire::stamp_of(cell) != stamp);
      const wire::Header header{__shfl_sync(kAllLanes, wire::data_of(cell), 0)};
      if (!(late & 1)) {
        const u32 needed = least(header.request_cells(), kCells);
        if (kRows > 1 && needed > kWarp) {
          rows_ = round_up(needed, kWarp) / kWarp;
          look_again_ = true;
          return 0;
        }
        if (!(late << (kWarp - needed))) {
          backlog_ = header.has(wire::Header::kBacklog);
          return 1;
        }
      }
      if (--polls == 0) return 0;
    }
  }

  // Reads those cells of a longer request that have not arrived yet.
  RK_DEVICE u32 look_deep(const u64* slot, u32 stamp) {
    wire::Cell cells[kRows];
    RK_UNROLL
    for (u32 row = kRows; row-- > 0;) {
      const u32 cell = row * kWarp + lane();
      cells[row] = 0;
      if (row >= rows_ || cell >= kCells || (arrived_ >> row & 1)) continue;
      // The header's load pairs with the release in Ring::write_request. Acquire loads wait for
      // each other, so there is only one, and it is issued last.
      cells[row] = row == 0 ? load_acquire(slot + cell) : load_relaxed(slot + cell);
    }
    RK_UNROLL
    for (u32 row = 0; row < kRows; ++row) {
      if (wire::stamp_of(cells[row]) != stamp) continue;
      window_.row(row)[lane()] = wire::data_of(cells[row]);
      if (row == 0) first_word_ = wire::data_of(cells[row]);
      arrived_ |= 1ull << row;
    }

    const wire::Header header{__shfl_sync(kAllLanes, first_word_, 0)};
    const u32 needed = least(header.request_cells(), kCells);
    const u32 first_missing = (__ffsll(~arrived_) - 1) * kWarp + lane();
    const u32 late_lanes = __ballot_sync(kAllLanes, first_missing < needed);
    look_again_ = false;
    if (late_lanes && !__shfl_sync(kAllLanes, u32(arrived_ & 1), 0)) return 0;

    const u32 rows = round_up(needed, kWarp) / kWarp;
    look_again_ = rows > rows_;
    rows_ = rows;
    if (late_lanes) return 0;
    backlog_ = rows == 1 && header.has(wire::Header::kBacklog);
    return 1;
  }

  // Reads the first row of several slots. Returns how many whole requests that found.
  RK_DEVICE u32 look_wide(const u64* slot, const wire::Position& next) {
    const u32 slots = launch_.geometry.capacity - next.slot;
    wire::Cell cells[kWindowSlots];
    RK_UNROLL
    for (u32 k = 0; k < kWindowSlots; ++k) {
      const u64* cell = slot + k * launch_.geometry.slot_cells() + lane();
      cells[k] = k < slots && lane() < kCells ? load_relaxed(cell) : 0;
    }
    u32 count = 0;
    backlog_ = false;
    RK_UNROLL
    for (u32 k = 0; k < kWindowSlots; ++k) {
      if (count != k) break;
      const wire::Header header{__shfl_sync(kAllLanes, wire::data_of(cells[k]), 0)};
      const u32 needed = header.request_cells();
      const bool late = lane() < needed && wire::stamp_of(cells[k]) != next.stamp();
      if (__any_sync(kAllLanes, late) || needed > kWarp) break;
      window_.row(k)[lane()] = wire::data_of(cells[k]);
      backlog_ = header.has(wire::Header::kBacklog);
      ++count;
    }
    arrived_ = 0;
    look_again_ = count == 0;  // The next request may be longer than a row.
    // Makes acquires of the loads above. Pairs with the release in Ring::write_request.
    if (count) {
      fence_acquire_release();
      active_at_ = clock_ns();
    }
    return count;
  }

  const wire::Launch& launch_;
  Window<kCells>& window_;
  u32 rows_;
  u64 entered_at_, active_at_;
  u64 arrived_ = 0;  // For this lane, a bit for each row whose cell is in the window.
  u32 first_word_ = 0;
  bool backlog_ = false;
  bool look_again_ = false;  // The last look did not cover the whole of the next request.
};

}  // namespace rk
