// What the host and the routines agree on: how a step is sent, and how much workspace it needs.
#pragma once

#include "../ringkernel/wire/wire.h"

namespace rk::ops::routines {

constexpr u32 kTileThreads = 256;

// In a worker's message, each step is this word and then its routine's arguments.
struct StepHead {
  u8 routine, arguments, has_total;
  u32 parts;
};

// An ordinary launch runs one step.
struct StepLaunch {
  float* total;
  u64 words[16];
};

// Bytes of shared memory. `Part::claim` asserts that a routine has enough.
struct Workspace {
  u32 least, best;
};

constexpr Workspace gemm_workspace(u32 side) {
  return side < 128 ? Workspace{36 << 10, 72 << 10} : Workspace{38 << 10, 108 << 10};
}

constexpr u32 kTilePadding = 16;  // After each row of a tile. Eight then lie in different banks.

// Flash attention keeps 16 rows for each warp, and streams from 16 to 64 past them at a time.
constexpr u32 kOwnRows = 16 * kTileThreads / 32, kFewestStreamed = 16, kMostStreamed = 64;

constexpr u32 flash_bytes(u32 row_bytes, bool is_backward, u32 streamed) {
  const u32 rows = (is_backward ? 2 : 1) * (kOwnRows + 2 * streamed);
  return rows * (row_bytes + kTilePadding) + 16 * streamed;
}

constexpr Workspace flash_workspace(u32 row_bytes, bool is_backward) {
  return {flash_bytes(row_bytes, is_backward, kFewestStreamed),
          flash_bytes(row_bytes, is_backward, kMostStreamed)};
}

}  // namespace rk::ops::routines
