// How the blocks of a resident grid work together: orders, barriers, reductions and reports.
//
// All of it goes through the board, in device memory, as cells like those of the wire: 4 bytes of
// data under a stamp. Each cell has one writer, so there is no atomic to queue for, and a reader
// that finds the stamp has the data too.
//
// Orders. Block 0 gives numbered orders, and every other block reports on each before the next.
//
// Rounds. A barrier or a reduction is a round. Each block posts a cell in the round's row, and
// reads everyone's. In a loose round only block 0 reads, and no two loose rounds follow each other,
// so no block gets far enough ahead to overwrite a row that is still being read.
//
// Strays. A block that waits for one that has already reported is stranded: it fails the message
// and waits no more. So whole warps or blocks that skip a barrier hang nothing.
#pragma once

#include "reduce.cuh"

namespace rk {

constexpr u32 kRows = 4;
// An order is one row of cells: a tag, the latest round, and a request if that is short.
constexpr u32 kOrderHead = 2;
constexpr u32 kOrderBytes = 4 * (kWarp - kOrderHead);

template <u32 kBlocks>
struct Board {
  u64 order[kWarp];
  // A value's low half, then its high. With a 32-byte sector for each, a barrier is a fifth faster.
  u64 rows[kRows][kBlocks][4];
  u64 reports[kBlocks];
  u64 codes[kBlocks];
};

// A follower's private copy of an order.
struct Order {
  alignas(wire::kUnitBytes) u32 request[kWarp - kOrderHead];
  u32 head[kOrderHead];
};

// Every thread has one, and they agree.
template <class Shape>
class Grid {
  static constexpr u32 kThreads = Shape::kThreads, kBlocks = Shape::kBlocks;
  static_assert(sizeof(Board<kBlocks>) <= wire::kBoardBytes + kBlocks * wire::kBoardBytesPerBlock);

 public:
  static constexpr u32 kLeave = wire::kMaxHandlers;  // In place of a tag.

  RK_DEVICE Grid(const wire::Launch& launch, Outcome& outcome)
      : launch_(launch), outcome_(outcome) {}

  // Goes on from the last launch. `resume` is an order that goes without saying.
  RK_DEVICE void load() {
    if (kBlocks == 1) return;
    order_ = resume_state_of(launch_).order + 1;
    round_ = resume_state_of(launch_).round;
  }

  RK_DEVICE void save() const {
    if (kBlocks == 1) return;
    resume_state_of(launch_).order = order_;
    resume_state_of(launch_).round = round_;
  }

  // The same on every block at the start of a message or a phase, and another at the next.
  RK_DEVICE u64 position() const { return (u64(order_) << 20) + round_; }

  // For block 0, while it has time: does the releasing for an order that follows no more writes.
  RK_DEVICE void release_early() const {
    __syncthreads();
    if (threadIdx.x < kWarp) fence_device();
  }

  // For block 0, after a barrier. All `kWords` are written, so that no cell's stamp grows old.
  template <u32 kWords>
  RK_DEVICE void give_order(u32 tag, const u32* request, bool is_released) {
    if (kBlocks == 1) return;
    ++order_;
    loose_ = false;
    const u32 lane = threadIdx.x;
    if (lane >= kOrderHead + kWords) return;
    const u32 head =
        lane == 0 ? tag | outcome_.instance << kInstanceShift | kResumed * (outcome_.step != 0)
                  : round_;
    const u32 data = lane < kOrderHead || tag == kLeave ? head : request[lane - kOrderHead];
    // Hands on what the host and earlier messages wrote. Pairs with the acquire in `await_order`.
    if (!is_released) fence_device();
    store_relaxed_device(&board().order[lane], stamped(data, order_));
  }

  // For the other blocks, between two orders.
  RK_DEVICE bool has_order() const {
    return stamp_of(load_relaxed_device(&board().order[0])) == order_ + 1;
  }

  // For the other blocks. Returns the tag.
  template <u32 kWords>
  RK_DEVICE u32 await_order(Order& copy) {
    ++order_;
    loose_ = false;
    if (const u32 lane = threadIdx.x; lane < kOrderHead + kWords) {
      u64 cell;
      while (stamp_of(cell = load_acquire_device(&board().order[lane])) != order_) relax();
      (lane < kOrderHead ? copy.head[lane] : copy.request[lane - kOrderHead]) = u32(cell);
      if (lane == 0) {
        if (u32(cell) & kResumed) outcome_.step = saved_outcome_of(launch_).step;
        if (Shape::kInstances > 1) outcome_.instance = (u32(cell) & ~kResumed) >> kInstanceShift;
        if (Shape::kHasClock) outcome_.clock = resume_state_of(launch_).clock;
      }
    }
    __syncthreads();
    round_ = copy.head[1];
    return copy.head[0] % (1 << kInstanceShift);
  }

  // For the other blocks, after a barrier. The outcome is clean after the next one.
  RK_DEVICE void report() const {
    if (threadIdx.x != 0) return;
    if (outcome_.flags & Outcome::kFailed) board().codes[blockIdx.x] = u32(outcome_.code);
    // Pairs with the acquire in `collect`.
    store_release_device(
        &board().reports[blockIdx.x],
        stamped(outcome_.flags | kEmitted * outcome_.emitted | round_ * kRound, order_));
    outcome_ = {};
  }

  // For block 0: waits for all reports, and adds them to its own outcome. Ends in a barrier.
  RK_DEVICE void collect() {
    if (kBlocks == 1) return;
    if (threadIdx.x == 0) store_relaxed_device(&board().reports[0], stamped(0, order_));
    for (u32 block = threadIdx.x + 1; block < kBlocks; block += kThreads) {
      u64 cell;
      while (stamp_of(cell = load_acquire_device(&board().reports[block])) != order_) relax();
      const u32 report = u32(cell);
      if (report == round_ * kRound) continue;
      if (report & Outcome::kMissent) outcome_.mark(Outcome::kMissent);
      if (report & kEmitted) atomicExch(&outcome_.emitted, 1u);
      if (report & Outcome::kFailed) outcome_.fail(int(board().codes[block]));
      if (report & Outcome::kStranded || (report ^ round_ * kRound) >= kRound)
        outcome_.mark(Outcome::kStranded);
    }
    __syncthreads();
    if (outcome_.flags & Outcome::kStranded) forget_strays();
  }

  RK_DEVICE void sync() {
    muster(outcome_);
    if (kBlocks == 1) return;
    begin_round(false);
    mark_grid_barrier();
    if (threadIdx.x == 0) post(0u, true);
    for (u32 block = threadIdx.x; block < kBlocks; block += kThreads) read<u32>(block);
    sync_body();
  }

  // With `for_all` every thread gets the result and this is a barrier. Without, block 0 gets it.
  template <class Operation, class T>
  RK_DEVICE T reduce(T value, bool for_all) {
    value = reduce_block<Operation, kThreads>(value, outcome_);
    if (kBlocks == 1) return value;
    begin_round(!for_all && !loose_);
    if (for_all) mark_grid_barrier();
    if (threadIdx.x == 0) post(value, for_all);
    if (loose_ && blockIdx.x != 0) return value;
    value = Operation::template identity<T>();
    for (u32 block = threadIdx.x; block < kBlocks; block += kThreads)
      value = Operation::combine(value, read<T>(block));
    return reduce_block<Operation, kThreads>(value, outcome_);
  }

 private:
  // A report is an outcome's flags, this one, and as much of the block's latest round as fits.
  static constexpr u32 kEmitted = 1 << Outcome::kBits, kRound = 2 * kEmitted;
  static constexpr u32 kResumed =
      1u << 31;  // With a tag: the step to go on from is in the saved scratch.
  static constexpr u32 kInstanceShift = 9;
  static constexpr u32 kPollsBeforeDoubt = 64;

  RK_DEVICE Board<kBlocks>& board() const {
    return *(Board<kBlocks>*)(launch_.resume_state + wire::kBoardAt);
  }

  RK_DEVICE void begin_round(bool loose) {
    ++round_;
    loose_ = loose;
  }

  template <class T>
  RK_DEVICE void post(T value, bool release) const {
    const u64 bits = bit_cast<Bits<T>>(value);
    u64* const cells = board().rows[round_ % kRows][blockIdx.x];
    // Covers the whole block's writes, which a barrier has gathered. Pairs with the load in `read`.
    if (release) fence_device();
    store_relaxed_device(cells, stamped(u32(bits), round_));
    store_relaxed_device(cells + 1, stamped(u32(bits >> 32), round_));
  }

  template <class T>
  RK_DEVICE T read(u32 block) const {
    const u64* const cells = board().rows[round_ % kRows][block];
    bool has_reported = false;
    for (u32 polls = 0;; ++polls) {
      const u64 high = sizeof(T) == 8 ? load_relaxed_device(cells + 1) : stamped(0, round_);
      const u64 low = load_acquire_device(cells);
      if (stamp_of(low) == round_ && stamp_of(high) == round_)
        return bit_cast<T>(Bits<T>(high << 32 | u32(low)));
      if (has_reported) outcome_.mark(Outcome::kStranded);
      if (outcome_.has(Outcome::kStranded)) return T(0);
      if (polls >= kPollsBeforeDoubt)
        has_reported = stamp_of(load_acquire_device(&board().reports[block])) == order_;
      relax();
    }
  }

  // Strays have counted different rounds. Everyone goes on from thread 0's, with a clean board.
  RK_DEVICE void forget_strays() {
    __shared__ u32 latest;
    if (threadIdx.x == 0) latest = round_;
    __syncthreads();
    for (u32 k = threadIdx.x; k < sizeof board().rows / sizeof(u64); k += kThreads)
      store_relaxed_device((u64*)board().rows + k, stamped(0, latest));
    round_ = latest;
    __syncthreads();
  }

  const wire::Launch& launch_;
  Outcome& outcome_;
  u32 order_ = 0, round_ = 0;
  bool loose_ = false;
};

}  // namespace rk
