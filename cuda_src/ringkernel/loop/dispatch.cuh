// One lease of a kernel: take over, resume, handle messages until the poller says leave, suspend.
//
// Block 0 leads. The other blocks run `resume` and `suspend` with it, and follow its orders
// between.
#pragma once

#include "batch.cuh"
#include "handover.cuh"
#include "job.cuh"
#include "message.cuh"
#include "poll.cuh"
#include "../handler/types.cuh"

namespace rk {

// Takes the trailer off a request from the host.
template <class Shape>
RK_DEVICE Envelope open_envelope(wire::Header& header, const u32* words, u32 cells) {
  constexpr u32 kWords = wire::trailer_words(Shape::kInstances > 1, Shape::kHasClock);
  if (kWords == 0) return {};
  if (header.words() < kWords || header.words() > cells) return {wire::kAnyInstance, 0};
  header.bits -= kWords << wire::Header::kWordsShift;
  const u32* trailer = words + header.words();
  return {Shape::kInstances > 1 ? trailer[0] : 0,
          Shape::kHasClock ? u64(trailer[kWords - 1]) << 32 | trailer[kWords - 2] : 0};
}

// True if it leaves in the middle of a message.
template <class Actor>
RK_DEVICE bool lead(const wire::Launch& launch, MessageScratch<Actor::kInlineReplyBytes>& scratch,
                    const Surroundings<Actor>& around) {
  using Shape = typename Actor::Shape;
  constexpr u32 kThreads = Shape::kThreads;
  constexpr u32 kCells = wire::request_cells_for(
      Actor::kInlineRequestBytes, wire::trailer_words(Shape::kInstances > 1, Shape::kHasClock));
  constexpr bool kHasTails = kCells > kWarp;
  struct Intake {
    Window<kCells> window;
    Inbox inbox;
  };
  __shared__ Intake the_intake;
  Intake& intake = anchored(the_intake);
  auto& window = intake.window;
  Inbox& inbox = intake.inbox;

  wire::ResumeState& resume_state = resume_state_of(launch);
  wire::Position next = resume_state.next;
  u64 reply_buffers_taken = resume_state.reply_buffers_taken;
  u32 last_cells = kHasTails ? resume_state.last_cells : 0;
  bool unfinished = resume_state.unfinished;
  u32 source = unfinished ? resume_state.source : Inbox::kHost;
  LinkPoller<Actor> links(launch, inbox, around.crew.outbox);
  if (threadIdx.x < kWarp) links.open(source);
  Poller<kCells, Actor> poller(launch, resume_state, window, links);
  if (threadIdx.x == 0) {
    around.crew.watch = {poller.entered_at(), poller.entered_at()};
    // The launch of a phase has spent the time on that.
    if (!(Shape::kLaunchesEachPhase && unfinished)) count_time_away(launch, poller.entered_at());
  }
  if (unfinished) {
    copy_units<kThreads, 1>(&scratch, &saved_outcome_of(launch), sizeof scratch);
    __syncthreads();
    if (threadIdx.x == 0) scratch.outcome.flags &= ~Outcome::kUnfinished;
  }
  if (kHasTails) {
    if (threadIdx.x == 0) window.number = 0;
    __syncthreads();
  }

  for (u32 number = 0, staying = true, just_handled = false; staying;
       ++number, just_handled = true) {
    if (releases_early<Actor>(typename Actor::Handlers{})) around.crew.grid.release_early();
    // Worked out before the wait, while time is free.
    u64* const slot = request_cells_at(launch, next);
    u64* reply_cells = settled(slot + launch.geometry.request_cells);
    const u32 stamp = next.stamp();
    Tail<kCells, kThreads> tail(window, slot, stamp, last_cells);
    if (threadIdx.x < kWarp) {
      // A message that has taken more than a lease brings no others in ahead of the inbox.
      const bool wide =
          next.is_back && last_cells <= kWarp && !LinkPoller<Actor>::kSends && !unfinished;
      const u32 count = poller.wait(next, slot, tail, wide, reply_buffers_taken, just_handled,
                                    unfinished, source);
      if (threadIdx.x == 0) {
        window.count = count;
        window.source = source;
      }
      if (threadIdx.x == 0 && kHasTails) store_volatile(&window.number, number + 1);
    } else {
      tail.help(number);
    }
    __syncthreads();

    const u32 count = window.count;
    wire::Header header{window.headers[0]};
    if (count == 0) break;
    source = window.source;
    const bool from_host = source == Inbox::kHost;
    if (!from_host) {
      if (kCells > kRowWords && header.words() > kRowWords)
        inbox.complete<kThreads>(source, window.words, least(header.words(), kCells));
    } else if (kHasTails && (last_cells = least(header.words(), kCells)) > kWarp) {
      tail.complete(last_cells);
    }
    for (u32 k = 0;;) {
      const Envelope envelope =
          from_host ? open_envelope<Shape>(header, window.row(k), kCells) : inbox.envelope();
      Message<Actor> message(launch, scratch, header, window.row(k),
                             from_host ? reply_cells : nullptr, stamp, reply_buffers_taken, k == 0);
      unfinished = !message.handle(envelope, around);
      if (Tracer::writes(launch)) {
        const auto kind = unfinished          ? wire::Event::kGaveWay
                          : message.failure() ? wire::Event::kFailed
                                              : wire::Event::kHandled;
        around.crew.tracer.note_message(launch, kind, header.tag(),
                                        from_host ? 0 : inbox.link_number(source),
                                        from_host ? next.sequence : inbox.sequence(launch, source));
      }
      if (!unfinished && from_host)
        next.advance(launch.geometry, header.has(wire::Header::kBacklog));
      if (!unfinished && !from_host && threadIdx.x == 0)
        inbox.finish(launch, source, message.failure());
      if constexpr (Actor::kHasAfterReply)
        Actor::after_reply(*around.states, around.shared, around.local, around.emit, around.crew);
      staying = !unfinished && !launch.finish_only;
      if (++k == count || !staying) break;
      // Slow handlers must not keep the kernel from its orders, or past its lease.
      if (threadIdx.x == 0) window.is_old = cycles() - poller.window_read_at() > kWindowCycles;
      header = {window.headers[k]};
      reply_cells += launch.geometry.slot_cells();
      __syncthreads();
      if (window.is_old) break;
    }
  }

  if (threadIdx.x < kWarp) links.leave(source != Inbox::kHost);
  if (threadIdx.x == 0) {
    resume_state.left_at = clock_ns();
    resume_state.next = next;
    resume_state.source = source;
    resume_state.active_at = poller.active_at();
    resume_state.reply_buffers_taken = reply_buffers_taken;
    resume_state.last_cells = last_cells;
  }
  return unfinished;
}

template <class Actor>
RK_DEVICE void follow(const Surroundings<Actor>& around) {
  constexpr u32 kWords = order_words<Actor>(typename Actor::Handlers{});
  __shared__ Order order;
  auto& grid = around.crew.grid;
  for (;; grid.report()) {
    if constexpr (Actor::kHasAssist)
      Actor::assist(*around.states, around.shared, around.local, around.emit, around.crew);
    const u32 tag = grid.template await_order<kWords>(order);
    if (tag == grid.kLeave) return;
    join_in(tag, order.request, around);
  }
}

// The last that block 0 does, once the others have reported.
template <class Actor>
RK_DEVICE void sign_off(const wire::Launch& launch,
                        const MessageScratch<Actor::kInlineReplyBytes>& scratch, Tracer& tracer,
                        bool unfinished) {
  wire::Control& control = *(wire::Control*)launch.region;
  wire::ResumeState& resume_state = resume_state_of(launch);
  __syncthreads();
  if (unfinished) {
    copy_units<Actor::Shape::kThreads, 1>(&saved_outcome_of(launch), &scratch, sizeof scratch);
    __syncthreads();  // A successor starts before this launch has ended.
  }
  if (threadIdx.x != 0) return;
  tracer.leave(launch);
  resume_state.unfinished = unfinished;
  if (unfinished) store_relaxed(&control.unfinished, launch.generation);
  store_relaxed(&control.entered, launch.generation);
  if (Actor::kEmits) store_relaxed(&control.dropped, load_relaxed(&resume_state.dropped));
  hand_over(launch);
}

template <class Actor>
RK_DEVICE void serve(const wire::Launch& launch) {
  using Shape = typename Actor::Shape;
  struct Office {
    MessageScratch<Actor::kInlineReplyBytes> scratch;
    Tracer tracer;
    Outbox<Shape> outbox;
  };
  __shared__ Office the_office;
  Office& office = anchored(the_office);
  auto& scratch = office.scratch;
  Tracer& tracer = office.tracer;
  __shared__ Watch watch;

  RK_ASSUME(threadIdx.x < Shape::kThreads);
  typename Actor::Local local;
  poison(&local, sizeof local);
  Crew<Shape> crew{launch, scratch.outcome, watch,
                   tracer, office.outbox,   {launch, scratch.outcome}};
  const Surroundings<Actor> around{(typename Actor::State*)launch.state,
                                   *(typename Actor::Shared*)dynamic_shared(),
                                   local,
                                   {Emitter(launch, scratch.outcome)},
                                   crew};

  zero_units<Shape::kThreads>(&scratch, sizeof scratch);
  if (threadIdx.x == 0) Actor::open(launch, scratch.outcome);
  if constexpr (Actor::kHasPreload) {
    __syncthreads();
    Actor::preload(*around.states, around.shared, local, around.emit, crew);
    finish_body<true>();
  }
  if constexpr (!Shape::kLaunchesEachPhase) take_over<Shape>(launch);
  crew.grid.load();
  if (Shape::kLaunchesEachPhase || Shape::kBlocks == 1 || blockIdx.x == 0) tracer.enter(launch);
  __syncthreads();
  if constexpr (Shape::kLaunchesEachPhase) {
    if (run_phase_launch(around))
      sign_off<Actor>(launch, scratch, tracer, lead(launch, scratch, around));
    return;
  }

  const bool leads = Shape::kBlocks == 1 || blockIdx.x == 0;
  if constexpr (Actor::kHasResume) {
    Actor::resume(*around.states, around.shared, local, around.emit, crew);
    finish_body<true>();
    leads ? crew.grid.collect() : crew.grid.report();
  }

  bool unfinished = false;
  if (leads) {
    unfinished = lead(launch, scratch, around);
    __syncthreads();
    give_order(crew.grid.kLeave, nullptr, !Actor::kHasSuspend, around);  // Only that reads memory.
  } else {
    follow(around);
  }

  if constexpr (Actor::kHasSuspend) {
    Actor::suspend(*around.states, around.shared, local, around.emit, crew);
    finish_body<true>();
  }
  if (!leads) return crew.grid.report();
  crew.grid.collect();
  if (threadIdx.x == 0) crew.grid.save();
  sign_off<Actor>(launch, scratch, tracer, unfinished);
}

}  // namespace rk
