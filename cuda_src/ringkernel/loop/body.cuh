// Running a handler's body, for whichever block.
#pragma once

#include "../handler/context.cuh"
#include "../handler/emit.cuh"

namespace rk {

template <class... Handlers>
struct List {};

// What a body can reach besides its request and reply.
template <class Actor>
struct Surroundings {
  typename Actor::State* states;  // One for each instance.
  typename Actor::Shared& shared;
  typename Actor::Local& local;
  const typename Actor::Emit emit;
  Crew<typename Actor::Shape>& crew;
};

// Calls `run` with the handler that has this tag. Returns what that does, or false if there is
// none.
template <class... Handlers, class Run>
RK_DEVICE bool with_handler(List<Handlers...>, u32 wanted, Run run) {
  u32 tag = 0;
  return ((wanted == tag++ && run(Handlers{})) || ...);
}

// Ends in a barrier.
template <class Handler, class Actor>
RK_DEVICE void run_body(const void* request, void* reply, const Surroundings<Actor>& around) {
  if (Handler::kScope != Scope::kThread || threadIdx.x == 0) {
    const int instance = instance_in(around.crew);
    Handler::body(*(const typename Handler::Request::Type*)request,
                  *(typename Handler::Reply::Type*)reply, around.states[instance], around.shared,
                  around.local, around.emit,
                  Context<Handler::kScope, typename Actor::Shape>(around.crew, instance, nullptr));
  }
  finish_body<Handler::kMayReturn>();
}

// Whether a request reaches the other blocks inside their order. If not, it is in the staging area.
template <class Handler, class Actor>
constexpr bool rides_in_order() {
  using Request = typename Handler::Request;
  return Handler::kScope == Scope::kGrid && !Actor::Shape::kLaunchesEachPhase &&
         Request::kContiguous && Request::kBytes <= kOrderBytes;
}

// Whether the other blocks need nothing that was written after block 0 began to wait.
template <class Handler, class Actor>
constexpr bool may_release_early() {
  return Actor::Shape::kBlocks > 1 && rides_in_order<Handler, Actor>() && !Handler::kHasTensors &&
         !Actor::Shape::kHasClock;
}

template <class Actor, class... Handlers>
constexpr bool releases_early(List<Handlers...>) {
  return (may_release_early<Handlers, Actor>() || ...);
}

template <class Actor, class... Handlers>
constexpr u32 order_words(List<Handlers...>) {
  u32 bytes = 0;
  ((bytes = most(bytes, rides_in_order<Handlers, Actor>() ? Handlers::Request::kBytes : 0)), ...);
  return (bytes + 3) / 4;
}

template <class Actor>
RK_DEVICE void give_order(u32 tag, const u32* request, bool is_released,
                          const Surroundings<Actor>& around) {
  constexpr u32 kWords = order_words<Actor>(typename Actor::Handlers{});
  around.crew.grid.template give_order<kWords>(tag, request, is_released);
}

// A block's part in a message of grid scope that another block has staged.
template <class Actor>
RK_DEVICE void join_in(u32 tag, const void* in_order, const Surroundings<Actor>& around) {
  const wire::Launch& launch = around.crew.launch;
  with_handler(typename Actor::Handlers{}, tag, [&](auto handler) {
    using Handler = decltype(handler);
    if constexpr (Handler::kScope == Scope::kGrid) {
      run_body<Handler>(rides_in_order<Handler, Actor>() ? in_order : (void*)launch.request_staging,
                        (void*)launch.reply_staging, around);
    }
    return true;
  });
}

}  // namespace rk
