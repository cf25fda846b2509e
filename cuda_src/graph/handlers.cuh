// The handlers and hooks of an actor that runs a `Graph`.
//
// A message has block scope. Block 0 posts the request, after a cell that names the instance if
// there is state. The other blocks wait for that in `assist`, so a message skips the grid's
// protocol. Block 0 cannot finish without a cell from each of them, so it never posts over what is
// still being read.
//
// Every block has a copy of the latest instance's state, and makes the same changes to it. Block 0
// also makes them in device memory, from which all of them load it when the instance changes.
#pragma once

namespace rk::graph {

constexpr int kNobody = -1;
constexpr u32 kIsNewInstance = 1u << 31;

// In a long graph, addresses that follow from it are worked out where they are used. Otherwise the
// compiler keeps them all in registers from one message to the next.
RK_DEVICE int own_thread() {
  return int((RK_GRAPH_IS_LONG ? settled(u32(threadIdx.x)) : threadIdx.x) % rk_shape::kThreads);
}

RK_DEVICE void preload(const State& state, Shared& shared, Local& local, const rk_team& ctx) {
  if (ctx.leader()) shared.weights = u64(state.weights.data());
  __syncthreads();
  Graph::preload({shared, local}, own_thread());
}

RK_DEVICE void resume(Local& local, const rk_team& ctx) {
  // Block 0 posts nothing before every block has come back from here.
  local.message = Graph::kIsSpread ? stamp_of(load_relaxed_device(ctx.rk_scratch())) : 0;
  local.instance = kNobody;
}

RK_DEVICE void change_instance(const Frame& f) {
  const Exchange meeting{f.scratch + Graph::kMeetingAt, f.local.message};
  // Pairs with the fence in `forward`, which hands on what block 0 has written.
  if (Graph::kIsSpread) fence_device();
  __syncthreads();
  Graph::load_state(f, own_thread());
  // Block 0 may change the state before the next exchange, and by then all must have loaded it.
  if (Graph::kIsSpread && RK_GRAPH_WRITES_STATE_EARLY) meeting.meet();
}

RK_DEVICE void assist(State& first, Shared& shared, Local& local, const rk_team& ctx) {
  Frame f{shared, local, ctx.rk_scratch()};
  const auto take = [&](int cell, u32 bits) {
    if (cell == 0 && Graph::kHasState) shared.instance = bits;
    if (cell == 0 && RK_GRAPH_CAN_FAIL) shared.failure = 0;
    Graph::take(f, cell, bits);
  };
  const auto is_over = [&] { return ctx.rk_has_order(); };
  for (;;) {
    const Exchange entry{f.scratch, local.message + 1};
    if (barrier_count(!entry.gather<Graph::kEntryCells>(take, is_over))) return;
    ++local.message;
    if (Graph::kHasState) {
      const u32 instance = shared.instance;
      f.state = (u8*)(&first + (instance & ~kIsNewInstance));
      if (instance & kIsNewInstance) {
        change_instance(f);
        __syncthreads();
      }
    }
    Graph::run<false>(f, own_thread(), local.message * Graph::kExchanges);
    __syncthreads();
  }
}

template <class Ctx>
RK_DEVICE void forward(const void* request, void* reply, State& state, Shared& shared, Local& local,
                       const Ctx& ctx) {
  const Frame f{shared, local, ctx.rk_scratch(), (u8*)&state, (const u8*)request, (u8*)reply};
  const bool is_new = Graph::kHasState && local.instance != ctx.instance();
  const Exchange entry{f.scratch, Graph::kIsSpread ? ++local.message : 0};
  const int thread = own_thread();
  Graph::enter(f, thread, entry);
  // The last thread has the least of the request to copy.
  if (thread == rk_shape::kThreads - 1) {
    if (RK_GRAPH_CAN_FAIL) shared.failure = 0;
    if (Graph::kIsSpread && is_new) fence_device();
    if (Graph::kHasFirstCell) entry.post(0, u32(ctx.instance()) | kIsNewInstance * is_new);
  }
  if (is_new) {
    change_instance(f);
    local.instance = ctx.instance();
  }
  __syncthreads();
  Graph::run<true>(f, thread, local.message * Graph::kExchanges);
  if (RK_GRAPH_CAN_FAIL) {
    __syncthreads();
    if (thread == 0 && f.has_failed()) ctx.fail(int(shared.failure));
  }
}

RK_DEVICE void reset(State& state, Shared& shared, Local& local) {
  Graph::reset({shared, local, nullptr, (u8*)&state}, own_thread());
  local.instance = kNobody;
}

}  // namespace rk::graph
