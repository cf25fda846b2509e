// A job: phases that the whole grid runs in turn, with reductions between them.
//
// All that one phase hands to the next goes through device memory and is combined in one order. So
// the results are the same whether a barrier or the end of a launch comes between the two.
#pragma once

#include "../handler/context.cuh"

namespace rk {

// One reduction of a phase. `kField` is its member of the job's totals, and the `kIndex`th.
template <u32 kIndex, class Operation, auto kField>
struct Total {
  template <class Totals>
  static RK_DEVICE void clear(Totals& totals) {
    totals.*kField = Operation::template identity<decltype(+(totals.*kField))>();
  }

  template <u32 kThreads, u32 kBlocks, class Totals>
  static RK_DEVICE void post(const Totals& part, u64 (*parts)[kBlocks], Outcome& outcome) {
    const auto value = reduce_block<Operation, kThreads>(part.*kField, outcome);
    if (threadIdx.x == 0) parts[kIndex][blockIdx.x] = bit_cast<Bits<decltype(value)>>(value);
  }

  template <u32 kThreads, u32 kBlocks, class Totals>
  static RK_DEVICE void gather(Totals& total, const u64 (*parts)[kBlocks], Outcome& outcome) {
    using T = decltype(+(total.*kField));
    T value = Operation::template identity<T>();
    for (u32 block = threadIdx.x; block < kBlocks; block += kThreads)
      value = Operation::combine(value, bit_cast<T>(Bits<T>(parts[kIndex][block])));
    total.*kField = reduce_block<Operation, kThreads>(value, outcome);
  }
};

// After the phase comes the next if `kUntil` holds, and otherwise phase number `kRepeatFrom`.
template <u32 kNumber, auto kBody, auto kUntil, u32 kRepeatFrom, class... Reductions>
struct Phase {
  static constexpr u32 kTotals = sizeof...(Reductions);

  template <class Totals>
  static RK_DEVICE void clear([[maybe_unused]] Totals& totals) {
    (Reductions::clear(totals), ...);
  }

  template <class Shape, class Record, class Totals, class... Arguments>
  static RK_DEVICE void run(const Record& record, Totals part, u64 (*parts)[Shape::kBlocks],
                            Crew<Shape>& crew, Arguments&... arguments) {
    if (record.phase != kNumber) return;
    kBody(arguments..., PhaseContext<Shape>(crew), part, record.total, record.turns[kNumber]);
    finish_body<true>();
    (Reductions::template post<Shape::kThreads>(part, parts, crew.outcome), ...);
  }

  template <class Shape, class Record, class Request>
  static RK_DEVICE void conclude(Record& record, const u64 (*parts)[Shape::kBlocks],
                                 Crew<Shape>& crew, const Request& request, u32& next) {
    if (record.phase != kNumber) return;
    (Reductions::template gather<Shape::kThreads>(record.total, parts, crew.outcome), ...);
    next = kUntil(request, record.total, record.turns[kNumber]++) ? kNumber + 1 : kRepeatFrom;
  }
};

template <class Totals, class... Phases>
struct Job {
  static constexpr u32 kPhases = sizeof...(Phases), kTotals = (Phases::kTotals + ...);

  struct Record {
    Totals total;
    long long turns[kPhases];
    u64 began_at;
    u32 phase;
  };

  // Steps count the phases run. A step reads one half of each pair, and writes the other.
  template <u32 kBlocks>
  struct Memory {
    wire::PhaseTime times[kPhases];
    Record records[2];
    u64 parts[2][most(kTotals, 1u)][kBlocks];
  };

  // The job's memory is `kBytes` long, and lies `kAt` bytes after the resume state.
  template <u64 kAt, u64 kBytes, class Shape, class Request, class... Rest>
  static RK_DEVICE void run(const Context<Scope::kGrid, Shape>& ctx, const Request& request,
                            Rest&... rest) {
    static_assert(sizeof(Memory<Shape::kBlocks>) <= kBytes);
    Crew<Shape>& crew = ctx.crew_;
    auto& memory = *(Memory<Shape::kBlocks>*)(crew.launch.resume_state + kAt);
    Totals neutral{};
    (Phases::clear(neutral), ...);
    for (long long step = ctx.resumed_at();;) {
      Record record{neutral};
      const u64 now = ctx.leader() ? clock_ns() : 0;
      u32 next = 0;
      if (step == 0) {
        for (u32 phase : ctx.range(kPhases)) memory.times[phase] = {};
      } else {
        record = memory.records[step % 2];
        (Phases::conclude(record, memory.parts[step % 2], crew, request, next), ...);
        if (ctx.leader()) {
          memory.times[record.phase].runs += 1;
          memory.times[record.phase].nanoseconds += now - record.began_at;
        }
      }
      if (next == kPhases) return;
      record.phase = next;
      record.began_at = now;
      ++step;
      if (ctx.leader()) memory.records[step % 2] = record;
      (Phases::run(record, neutral, memory.parts[step % 2], crew, request, rest...), ...);
      if (ctx.give_way(step)) return;
    }
  }
};

}  // namespace rk
