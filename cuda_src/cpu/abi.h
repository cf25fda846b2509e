// What a kernel compiled for the CPU and the scheduler in the extension know of each other.
#pragma once

#include "../ringkernel/wire/wire.h"

namespace rk::cpu {

// The CPU backend's error numbers. ringkernel/_device/cpu/loader.py has the words for them.
enum Fault : int {
  kIllegalAddress = 1,
  kTrap,
  kDeadlock,
  kArithmetic,
  kNoResources,
  kSplitWarp,
  kPastTheSize,
};

// One CUDA thread, which runs as a fiber. The calls may switch to the block's other fibers.
class Thread {
 public:
  u32 index, block, threads, blocks;
  void* dynamic_shared;
  bool has_returned;  // From a body. The lanes of a warp must agree on this at every barrier.
  u32 barriers, exchanges, grid_barriers;  // Those that it has passed, for races.h.
  u64 run;                                 // Not zero while races.h watches it.

  // Waits for every thread of the block that has not exited. Returns how many voted no.
  virtual u32 barrier(bool vote) = 0;
  // Waits for the lanes in `mask` that have not exited, and returns them. `values` gets what each
  // gave, by lane.
  virtual u32 exchange(u32 mask, u64 value, u64* values) = 0;
  // Lets the others run. `waiting` says that this thread has nothing to do, so the CPU may rest.
  virtual void yield(bool waiting) = 0;
  [[noreturn]] virtual void fault(Fault fault) = 0;

 protected:
  ~Thread() = default;
};

using Entry = void (*)(Thread*, const void* parameter);

using Argument = u8[16];

// The parameter of an ordinary launch.
struct Call {
  u32 grid[3], block[3];
  void (*invoke)(void* function, const Argument* arguments);
  void* function;
  const Argument* arguments;
};

constexpr u8 kPoison = 0xCD;

}  // namespace rk::cpu
