// Runs a message of steps. steps.h has their format.
#pragma once

#include "invoke.cuh"

namespace rk::ops::routines {

using P = Part<kTileThreads, RK_WORKSPACE_BYTES>;

// For a routine that is not wanted, or that the workspace is too small for. The host never asks for
// it.
RK_DEVICE void left_out(P) {}

// Apart, so that each has the registers to itself. A variable that some path leaves unset would
// still take its register all through the kernel, so the routines set every one.
template <auto kRoutine>
RK_APART void run_part(u32 index, u32 count, Arguments arguments) {
  invoke<kRoutine>(P{index, count, dynamic_shared()}, arguments);
}

template <auto... kRoutines, class Request, class Reply, class Ctx>
RK_DEVICE void run_steps(const Request& request, Reply& reply, const Ctx& ctx) {
  constexpr u32 kBlocks = Ctx::size() / kTileThreads, kPartsInRound = 4, kRoundsInStint = 4;
  u32 at = u32(ctx.resumed_at() >> 32), first = u32(ctx.resumed_at());
  for (u32 rounds = 0; at < request.size(); first = 0) {
    const auto head = bit_cast<StepHead>(request[at]);
    // A total is made by the first thread of part 0, which is the leader.
    const Arguments arguments{&request[at + 1], reply.data() + (ctx.leader() ? reply.size() : 0)};
    // Fewer and larger parts, since a routine takes half a microsecond to get going.
    const u32 parts = least(head.parts, round_up(u32(pieces(head.parts, kPartsInRound)), kBlocks));
    for (; first < parts; first += kBlocks) {
      if (++rounds % kRoundsInStint == 0 && ctx.give_way(i64(at) << 32 | first)) return;
      const u32 index = first + ctx.rank() / kTileThreads;
      u32 tag = 0;
      if (index < parts)
        ((head.routine == tag++ && (run_part<kRoutines>(index, parts, arguments), true)) || ...);
    }
    if (head.has_total && ctx.leader()) reply.resize(reply.size() + 1);
    at += 1 + head.arguments;
    if (at < request.size()) ctx.sync();
  }
}

template <class... Rest>
RK_DEVICE void run_message(Rest&... rest) {
  run_steps<RK_ROUTINES>(rest...);
}

}  // namespace rk::ops::routines
