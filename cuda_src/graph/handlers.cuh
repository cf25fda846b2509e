// The handlers and hooks of an actor that runs a `Graph`.
//
// A message has block scope. For a method that is spread, block 0 posts the request, after a first
// cell that names the instance and the method if there is a choice. The other blocks wait for that
// in `assist`, so a message skips the grid's protocol. Block 0 cannot finish without a cell from
// each of them, so it never posts over what is still being read. Any other method is block 0's own.
//
// Every block has a copy of the latest instance's state, and makes the same changes to it. Block 0
// also makes them in device memory. All load it from there when the instance changes, or after
// block 0 has changed it alone.
//
// A method's work goes on after its reply: see _lowering/schedule/deferring.py. The other blocks
// go straight on to that part, and block 0 does it before it takes another message.
#pragma once

namespace rk::graph {

constexpr int kNobody = -1;
// The first cell: an instance, then a method, and these two.
constexpr u32 kMethodUnit = 1u << 16, kIsResumed = 1u << 30, kMustLoad = 1u << 31;

RK_DEVICE void preload(State& first, Shared& shared, Local& local, const rk_team& ctx) {
  if (Graph::kHasWeights && ctx.leader()) shared.weights = *(const u64*)&first;
  __syncthreads();
  Graph::preload({shared, local, nullptr, (u8*)&first}, own_thread());
}

RK_DEVICE void resume(Local& local, const rk_team& ctx) {
  local.instance = local.followers_instance = kNobody;
  local.message = local.exchange = local.pending = local.prepared = 0;
  if (!Graph::kSpreadMethods) return;
  // No block posts anything before every block has come back from here.
  const auto stamp_at = [&](u32 at) {
    return stamp_of(load_relaxed_device(ctx.rk_scratch() + at));
  };
  const u32 even = stamp_at(Graph::kRowsAt), odd = stamp_at(Graph::kRowsAt + Graph::kRowCells);
  local.message = stamp_at(0);
  local.exchange = int(odd - even) > 0 ? odd : even;
}

// It needs a barrier after it.
template <class Method, bool kLeads>
RK_DEVICE void load_state(const Frame& f) {
  const Exchange meeting{f.scratch + Graph::kMeetingAt, f.local.message};
  // Pairs with the fence in `call`, which hands on what block 0 has written.
  if (Method::kIsSpread) fence_device();
  __syncthreads();
  Graph::load_state(f, own_thread(true));
  // Block 0 may change the state before the next exchange, and by then all must have loaded it.
  if (Method::kIsSpread && Method::kWritesStateEarly) meeting.meet();
  if constexpr (Method::kPreparedBit != 0) {
    __syncthreads();
    Method::template prepare<kLeads>(f, own_thread(true));
  }
}

// It needs a barrier before it and one after it.
template <class Method, bool kLeads>
RK_DEVICE void finish(const Frame& f) {
  if constexpr (Method::kWorksAfterReply) Method::template finish<kLeads>(f, own_thread(true));
}

// False if it has given way.
template <class Method, bool kLeads>
RK_DEVICE bool run(const Frame& f, int thread, const Crew<rk_shape>& crew, bool is_resumed) {
  typename Method::Going progress{crew};
  if (Method::kGivesWay && is_resumed) progress.restore(f);
  Method::template run<kLeads>(f, thread, progress);
  if (!Method::kGivesWay || !progress.is_skipping()) return true;
  progress.save(f);
  return false;
}

// A follower's part in one message. False if it is told to leave first.
template <class Method>
RK_DEVICE bool join(State& first, Frame& f, const rk_team& ctx) {
  constexpr bool kIsChosen = Graph::kSpreadMethods > 1;
  const auto take = [&](int cell, u32 bits) {
    if (cell == 0 && Method::kHasFirstCell && !kIsChosen) f.shared.first_cell = bits;
    if (cell == 0 && Method::kCanFail) f.shared.failure = 0;
    Method::take(f, cell, bits);
  };
  const auto is_over = [&] { return !kIsChosen && ctx.rk_has_order(); };
  const Exchange entry{f.scratch, f.local.message + 1};
  if (barrier_count(!entry.gather<Method::kEntryCells>(take, is_over))) return false;
  ++f.local.message;
  const u32 cell = Method::kHasFirstCell ? f.shared.first_cell : 0;
  f.state = (u8*)(&first + cell % kMethodUnit);
  if (Graph::kHasState && cell & kMustLoad) {
    load_state<Method, false>(f);
    __syncthreads();
  }
  run<Method, false>(f, own_thread(), ctx.rk_crew(), cell & kIsResumed);
  __syncthreads();
  finish<Method, false>(f);
  if (Method::kWorksAfterReply) __syncthreads();
  return true;
}

// In here, the lanes of a warp must take equally many turns of any loop that does not poll. After
// one that they leave at different times, ptxas 13.0 to 13.5 may not bring them together again, yet
// assumes so at the next barrier or shuffle.
RK_DEVICE void assist(State& first, Shared& shared, Local& local, const rk_team& ctx) {
  Frame f{shared, local, ctx.rk_scratch()};
  const auto take = [&](int, u32 bits) { shared.first_cell = bits; };
  const auto is_over = [&] { return ctx.rk_has_order(); };
  const auto join_in = [&](auto method) RK_INLINE { return join<decltype(method)>(first, f, ctx); };
  for (u32 chosen = 0;;) {
    if (Graph::kSpreadMethods > 1) {
      const Exchange entry{f.scratch, local.message + 1};
      if (barrier_count(!entry.gather<1>(take, is_over))) return;
      chosen = shared.first_cell % kIsResumed / kMethodUnit;
    }
    if (!with_handler(SpreadMethods{}, chosen, join_in)) return;
  }
}

template <class Method, class Ctx>
RK_DEVICE void call(const void* request, void* reply, State& state, Shared& shared, Local& local,
                    const rk_emit& emit, const rk_send& send, const Ctx& ctx) {
  const Frame f{shared, local, ctx.rk_scratch(), (u8*)&state, (const u8*)request, (u8*)reply};
  const int instance = ctx.instance(), thread = own_thread();
  const bool is_resumed = Method::kGivesWay && ctx.resumed_at();
  const bool must_load =
      Graph::kHasState &&
      (local.instance != instance || (Method::kIsSpread && local.followers_instance != instance) ||
       Method::kPreparedBit & ~local.prepared);
  const Exchange entry{f.scratch, Method::kIsSpread ? ++local.message : 0};
  Method::enter(f, thread, entry);
  // The last thread has the least of the request to copy.
  if (thread == rk_shape::kThreads - 1) {
    if (Method::kCanFail || Method::kGivesWay) shared.failure = 0;
    if (Method::kIsSpread && must_load) fence_device();
    if (Method::kHasFirstCell) {
      entry.post(0, u32(instance) | Method::kPlaceAmongSpread * kMethodUnit |
                        kIsResumed * is_resumed | kMustLoad * must_load);
    }
  }
  if (must_load) load_state<Method, true>(f);
  local.prepared |= Method::kPreparedBit;
  local.instance = instance;
  if (Method::kIsSpread) local.followers_instance = instance;
  if (!Method::kIsSpread && Method::kChangesState) local.followers_instance = kNobody;
  __syncthreads();

  if (!run<Method, true>(f, thread, ctx.rk_crew(), is_resumed)) {
    if (thread == 0) ctx.rk_crew().outcome.leave_unfinished(1);
    return;
  }
  if (Method::kCanFail || Method::kDispatches) {
    __syncthreads();
    if (thread == 0)
      Method::failed(f) ? ctx.fail(int(shared.failure)) : Method::dispatch(f, emit, send);
  }
  if (Method::kWorksAfterReply && ctx.rk_is_in_batch()) {
    __syncthreads();
    finish<Method, true>(f);
  } else if (Method::kWorksAfterReply) {
    local.pending = 1 + Method::kNumber;
  }
}

RK_DEVICE void after_reply(State& first, Shared& shared, Local& local, const rk_team& ctx) {
  if (!local.pending) return;
  const Frame f{shared, local, ctx.rk_scratch(), (u8*)(&first + local.instance)};
  with_handler(Methods{}, local.pending - 1,
               [&](auto method) RK_INLINE { return finish<decltype(method), true>(f), true; });
  local.pending = 0;
}

RK_DEVICE void reset(State& state, Shared& shared, Local& local) {
  Graph::reset({shared, local, nullptr, (u8*)&state}, own_thread());
  local.instance = local.followers_instance = kNobody;
  local.prepared = 0;
}

}  // namespace rk::graph
