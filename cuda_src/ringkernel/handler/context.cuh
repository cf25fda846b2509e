// `ctx`: what a body knows about the threads that run it.
#pragma once

#include "grid.cuh"
#include "outbox.cuh"

namespace rk {

enum class Scope { kThread, kBlock, kGrid };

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

// The longest that a busy kernel goes without a look at its orders, but for one message or step.
constexpr u64 kWindowNs = 50'000;
constexpr u32 kWindowCycles = 2 * kWindowNs;

// Tells a long handler when to give way. In shared memory, for the leader alone.
struct Watch {
  u64 lease_began, looked_at;

  // A look at the host's orders takes over a microsecond, so most steps only read the clock.
  RK_DEVICE bool says_leave(const wire::Launch& launch) {
    const u64 now = clock_ns();
    if (now - lease_began >= launch.lease_ns) return true;
    if (now - looked_at < kWindowNs) return false;
    looked_at = now;
    wire::Control& control = *(wire::Control*)launch.region;
    store_relaxed(&control.heartbeat, now);
    const u64 relieved = load_relaxed_device(&resume_state_of(launch).relieved);
    return most(relieved, load_relaxed(&control.evict)) >= launch.generation;
  }
};

// What every kind of `ctx` is made from. `Shape` is rk_shape in actor.cu.in.
template <class Shape>
struct Crew {
  const wire::Launch& launch;
  Outcome& outcome;
  Watch& watch;
  Tracer& tracer;
  Outbox<Shape>& outbox;
  Grid<Shape> grid;
};

template <class Shape>
RK_DEVICE int instance_in(const Crew<Shape>& crew) {
  return Shape::kInstances > 1 ? int(crew.outcome.instance) : 0;
}

// Where one message of a batch fails.
struct BatchFailures {
  u32* marks;  // In shared memory.
  u32 mark, index;
  u32* count;
  u64* first;  // The complement of an index and its code, so that zero is none.

  RK_DEVICE void add(int code) const {
    if (atomicOr(marks, mark) & mark) return;
    atomicAdd(count, 1u);
    atomicMax(first, ~(u64(index) << 32 | u32(code)));
  }
};

// What threads can do without waiting for another block.
template <Scope kScope, class Shape>
class Share {
 public:
  RK_DEVICE explicit Share(Crew<Shape>& crew) : crew_(crew) {}

  RK_DEVICE int rank() const {
    // The remainder changes nothing. It lets the compiler see that a short range is no loop.
    const u32 in_block = threadIdx.x % Shape::kThreads;
    if (kScope == Scope::kGrid) return int(blockIdx.x * Shape::kThreads + in_block);
    return kScope == Scope::kThread ? 0 : int(in_block);
  }
  static constexpr int size() {
    if (kScope == Scope::kGrid) return int(Shape::kBlocks * Shape::kThreads);
    return kScope == Scope::kThread ? 1 : int(Shape::kThreads);
  }
  RK_DEVICE bool leader() const { return rank() == 0; }
  static RK_DEVICE long long now() { return (long long)clock_ns(); }
  template <class Count>
  RK_DEVICE auto range(Count count) const {
    using Index = decltype(count + 0);
    return Range<Index>{Index(rank()), Index(size()), count};
  }

  template <class Operation, class T>
  RK_DEVICE auto block_reduce(Operation (&)(), T value) const {
    if (kScope == Scope::kThread) return +value;
    return reduce_block<Operation, Shape::kThreads>(+value, crew_.outcome);
  }

  // For the library's own actors: see `scratch_bytes` and `assist` of Definition.
  RK_DEVICE u64* rk_scratch() const {
    return (u64*)(crew_.launch.resume_state + Shape::kScratchAt);
  }
  RK_DEVICE bool rk_has_order() const { return crew_.grid.has_order(); }
  RK_DEVICE const Crew<Shape>& rk_crew() const { return crew_; }

 protected:
  Crew<Shape>& crew_;
};

// The `ctx` of `resume` and `suspend`, which have no message to fail.
template <Scope kScope, class Shape>
class Team : public Share<kScope, Shape> {
 public:
  using Share<kScope, Shape>::Share;

  RK_DEVICE void sync() const {
    if (kScope == Scope::kBlock) sync_body();
    if (kScope == Scope::kGrid) this->crew_.grid.sync();
  }
  template <class Operation, class T>
  RK_DEVICE auto reduce(Operation (&operation)(), T value) const {
    if (kScope != Scope::kGrid) return this->block_reduce(operation, value);
    return this->crew_.grid.template reduce<Operation>(+value, false);
  }
  template <class Operation, class T>
  RK_DEVICE auto all_reduce(Operation (&operation)(), T value) const {
    if (kScope != Scope::kGrid) return this->block_reduce(operation, value);
    return this->crew_.grid.template reduce<Operation>(+value, true);
  }
};

// The `ctx` of a phase.
template <class Shape>
class PhaseContext : public Share<Scope::kGrid, Shape> {
 public:
  using Share<Scope::kGrid, Shape>::Share;
  RK_DEVICE void fail(int code) const { this->crew_.outcome.fail(code); }
  RK_DEVICE int instance() const { return instance_in(this->crew_); }
  RK_DEVICE u64 clock() const { return this->crew_.outcome.clock; }
};

// The `ctx` of a handler.
template <Scope kScope, class Shape>
class Context : public Team<kScope, Shape> {
 public:
  RK_DEVICE Context(Crew<Shape>& crew, int instance, const BatchFailures* batch)
      : Team<kScope, Shape>(crew), instance_(instance), batch_(batch) {}

  // What `send` is made from. Only the leading block has an outbox.
  RK_DEVICE Sender<Shape> rk_sender(u64 budget) const {
    return {this->crew_.outbox, this->crew_.outcome,
            kScope == Scope::kGrid && blockIdx.x ? 0 : budget};
  }

  RK_DEVICE int instance() const { return instance_; }
  RK_DEVICE u64 clock() const { return this->crew_.outcome.clock; }
  RK_DEVICE void fail(int code) const {
    batch_ ? batch_->add(code) : this->crew_.outcome.fail(code);
  }
  RK_DEVICE bool rk_is_in_batch() const { return batch_; }
  RK_DEVICE long long resumed_at() const { return batch_ ? 0 : this->crew_.outcome.step; }

  RK_DEVICE bool give_way(long long next_step) const {
    Crew<Shape>& crew = this->crew_;
    if (batch_) return this->sync(), false;
    if constexpr (kScope == Scope::kGrid && Shape::kLaunchesEachPhase) {
      sync_body();  // The end of the launch is the grid's barrier.
    } else {
      const u32 must = this->leader() && crew.watch.says_leave(crew.launch);
      if (!this->all_reduce(bit_or, must)) return false;
    }
    if (threadIdx.x == 0) crew.outcome.leave_unfinished(u64(next_step));
    return true;
  }

 private:
  template <class, class...>
  friend struct Job;
  template <bool, class, class...>
  friend struct Batch;

  const int instance_;
  const BatchFailures* const batch_;  // Null unless the message is part of a batch.
};

}  // namespace rk
