// One message, from its place in the window to its reply: stage, run, commit, clean up.
// Every thread of the leading block runs all of this, and all take the same branches.
#pragma once

#include "inbox.cuh"
#include "phase_launches.cuh"

namespace rk {

template <class Actor>
class Message {
  using Shape = typename Actor::Shape;
  static constexpr u32 kThreads = Shape::kThreads;

 public:
  // `words` is the private copy of the data in the request's cells. A message from another
  // kernel has no `reply_cells`.
  RK_DEVICE Message(const wire::Launch& launch, MessageScratch<Actor::kInlineReplyBytes>& scratch,
                    wire::Header header, const u32* words, u64* reply_cells, u32 stamp,
                    u64& reply_buffers_taken, bool is_first)
      : launch_(launch),
        scratch_(scratch),
        header_(header),
        words_(words),
        stamp_(stamp),
        reply_cells_(reply_cells),
        reply_buffers_taken_(reply_buffers_taken),
        is_first_(is_first) {}

  // Ends in a barrier after the last read of the window. False if the handler gave way; otherwise
  // the scratch is clean after the next barrier.
  RK_DEVICE bool handle(const Envelope& envelope, const Surroundings<Actor>& around) {
    const auto run_it = [&](auto handler) RK_INLINE { return run<decltype(handler)>(around); };
    if (!address(envelope) || !with_handler(typename Actor::Handlers{}, header_.tag(), run_it)) {
      refuse();
      __syncthreads();
    }
    return finished_;
  }

  // Zero, or as wire::Tally::failure. For thread 0.
  RK_DEVICE u64 failure() const { return failure_; }

 private:
  // False if there is no such instance.
  RK_DEVICE bool address(const Envelope& envelope) const {
    if (Shape::kInstances == 1 && !Shape::kHasClock) return true;
    if (envelope.instance >= Shape::kInstances) return false;
    if (threadIdx.x == 0) {
      scratch_.outcome.instance = envelope.instance;
      // A hybrid logical clock. An unfinished message keeps its stamp.
      if (Shape::kHasClock && scratch_.outcome.clock == 0) {
        u64& latest = resume_state_of(launch_).clock;
        latest = scratch_.outcome.clock = most(wall_clock_ns(), most(latest, envelope.clock) + 1);
        store_relaxed(&((wire::Control*)launch_.region)->clock, latest);
      }
    }
    __syncthreads();
    return true;
  }

  template <class Handler>
  RK_DEVICE bool run(const Surroundings<Actor>& around) {
    using Reply = typename Handler::Reply;
    constexpr bool kOnGrid = Handler::kScope == Scope::kGrid;
    constexpr bool kInScratch = !kOnGrid && Reply::kBytes <= Actor::kInlineReplyBytes;
    const u8* request;
    if (!stage<typename Handler::Request>(request)) return false;
    void* reply = kInScratch ? (void*)scratch_.reply : (void*)launch_.reply_staging;
    Tracer& tracer = around.crew.tracer;
    tracer.begin_body(launch_, Shape::kLaunchesEachPhase && scratch_.outcome.job);
    if constexpr (kOnGrid) {
      run_on_grid<Handler>(request, around);
    } else {
      run_body<Handler>(request, reply, around);
    }
    tracer.end_body(launch_);
    if constexpr (Handler::kBudget != 0) {
      if (threadIdx.x < kWarp)
        around.crew.outbox.flush(launch_, scratch_.outcome, tracer, Handler::kWritesTensors);
    }
    writes_tensors_ = Handler::kWritesTensors;
    typename Reply::Lengths lengths, touched;
    const bool fits = Reply::measure(reply, lengths, touched);
    const u32 flags = scratch_.outcome.flags;
    if (threadIdx.x == 0 && !(flags & Outcome::kUnfinished))
      Reply::expect_clean((const u8*)reply, touched);
    const bool has_payload = !flags && fits && !header_.has(wire::Header::kOneWay);
    commit<Reply>((const u8*)reply, lengths, has_payload);
    if (!has_payload && !(finished_ = answer_with_status(flags, fits))) {
      __syncthreads();
      return true;
    }

    // Zeroing after the reply has left keeps it off the next message's round trip.
    __syncthreads();
    if (threadIdx.x == 0) scratch_.outcome = {};
    if (Reply::kBytes <= Actor::kInlineReplyBytes) {
      zero_units<kThreads>(reply, Reply::kBytes);
    } else {
      Reply::each_piece(touched, [&](u32 from, u32, u32 bytes) {
        zero_units<kThreads>((u8*)reply + from, bytes);
      });
    }
    return true;
  }

  // Ends in a barrier, with the outcome of the whole grid in the scratch.
  template <class Handler>
  RK_DEVICE void run_on_grid(const u8* request, const Surroundings<Actor>& around) {
    u8* const staging = (u8*)launch_.request_staging;
    if (!rides_in_order<Handler, Actor>()) {
      if (request != staging) copy_units<kThreads>(staging, request, 4 * header_.words());
      request = staging;
      __syncthreads();
    }
    if constexpr (Actor::Shape::kLaunchesEachPhase) {
      if (threadIdx.x == 0 && scratch_.outcome.job != kLastPhaseRun) {
        scratch_.outcome.job = 1 + header_.tag();
        scratch_.outcome.flags |= Outcome::kUnfinished;
      }
      __syncthreads();
    } else {
      give_order(header_.tag(), words_, is_first_ && may_release_early<Handler, Actor>(), around);
      run_body<Handler>(request, (void*)launch_.reply_staging, around);
      around.crew.grid.collect();
    }
  }

  // Points `payload` at the request as a value of its type. False if a size in it is impossible.
  template <class Request>
  RK_DEVICE bool stage(const u8*& payload) const {
    const wire::Geometry& geometry = launch_.geometry;
    const bool outside = header_.has(wire::Header::kOutside);
    const u32 bytes = outside ? words_[0] : 4 * header_.words();
    u8* staging = (u8*)launch_.request_staging;
    payload = (const u8*)words_;
    constexpr bool kMayBeOutside = Request::kBytes > Actor::kInlineRequestBytes;
    if (!kMayBeOutside && Request::kVectors == 0) {
      constexpr u32 kChecked =
          wire::Header::kWordsMask << wire::Header::kWordsShift | wire::Header::kOutside;
      return (header_.bits & kChecked) == wire::Header::make(0, Request::kBytes, 0).bits;
    }
    if (bytes > round_up(Request::kBytes, 4)) return false;
    if (outside) {
      const u32 offset = words_[1];
      if (!kMayBeOutside || header_.words() != 2 || offset % wire::kUnitBytes) return false;
      if (u64(offset) + bytes > geometry.request_arena_bytes) return false;
      // A payload that has to be spread out lands behind the place for its value.
      u8* landing = staging + (Request::kContiguous ? 0 : Request::kBytes);
      copy_units<kThreads>(landing, (const u8*)launch_.region + geometry.request_arena + offset,
                           bytes);
      __syncthreads();
      payload = landing;
    } else if (bytes > round_up(Actor::kInlineRequestBytes, 4)) {
      return false;
    }

    typename Request::Lengths lengths;
    if (!Request::parse(payload, bytes, lengths)) return false;
    if (Request::kContiguous) return true;
    Request::each_piece(lengths, [&](u32 from, u32 at, u32 count) {
      copy_units<kThreads>(staging + from, payload + at, count);
    });
    __syncthreads();
    payload = staging;
    return true;
  }

  // Sends the reply, if it `is_wanted`.
  template <class Reply>
  RK_DEVICE void commit(const u8* reply, const typename Reply::Lengths& lengths, bool is_wanted) {
    const u32 bytes = Reply::size(lengths);
    constexpr u32 kWords = (Reply::kBytes + 3) / 4;
    if constexpr (Reply::kVectors == 0 && 0 < kWords && kWords <= kThreads) {
      // A word for each thread, read before it is known to be wanted: no load waits for another,
      // and there is no branch.
      const wire::Header header = wire::Header::make(wire::kOk, bytes, stamp_);
      const u32 word = settled(((const Word*)reply)[least(threadIdx.x, kWords - 1)]);
      const bool fenced = must_fence();
      if (is_wanted && threadIdx.x < kWords && !(fenced && threadIdx.x == 0))
        store_relaxed(reply_cells_ + threadIdx.x, wire::make_cell(word, header));
      if (is_wanted && fenced) publish(header, word);
      return;
    }
    if (!is_wanted) return;
    if (bytes <= Actor::kInlineReplyBytes) {
      // The first cell goes out in the same stores as the others, unless it needs a fence.
      const wire::Header header = wire::Header::make(wire::kOk, bytes, stamp_);
      const bool fenced = must_fence();
      Reply::each_piece(lengths, [&](u32 from, u32 at, u32 count) {
        for (u32 base = 0; 4 * base < count; base += kThreads) {
          const u32 k = base + threadIdx.x, cell = at / 4 + k;
          if (4 * k >= count || (fenced && cell == 0)) continue;
          store_relaxed(reply_cells_ + cell,
                        wire::make_cell(((const Word*)(reply + from))[k], header));
        }
      });
      if (fenced || Reply::kBytes == 0) publish(header, *(const Word*)reply);
      return;
    }
    const wire::Geometry& geometry = launch_.geometry;
    u8* buffer =
        (u8*)launch_.region + geometry.reply_buffers +
        u32(reply_buffers_taken_++) % geometry.reply_buffer_count * geometry.reply_buffer_bytes;
    Reply::each_piece(lengths, [&](u32 from, u32 at, u32 count) {
      copy_units<kThreads>(buffer + at, reply + from, count);
    });
    __syncthreads();
    publish(wire::Header::make(wire::kOk | wire::Header::kOutside, 4, stamp_), round_up(bytes, 4));
  }

  // For a message whose sender gets no payload. False, with nothing sent, if it is unfinished.
  RK_DEVICE bool answer_with_status(u32 flags, bool fits) {
    if ((flags & (Outcome::kUnfinished | Outcome::kStranded)) == Outcome::kUnfinished) return false;
    const bool failed = flags & Outcome::kFailed;
    const u32 status = failed                       ? wire::kFailed
                       : flags & Outcome::kStranded ? wire::kStranded
                       : flags                      ? wire::kMissent
                       : fits                       ? wire::kOk
                                                    : wire::kOverflow;
    publish(wire::Header::make(status, 4 * failed, stamp_),
            failed ? u32(scratch_.outcome.code) : 0);
    return true;
  }

  RK_DEVICE void refuse() { publish(wire::Header::make(wire::kMalformed, 0, stamp_), 0); }

  // Whoever has the reply must also find what the handler emitted, sent and wrote to Tensors, and
  // the clock.
  RK_DEVICE bool has_emitted() const { return Actor::kEmits && scratch_.outcome.emitted; }
  RK_DEVICE bool must_fence() const { return Shape::kHasClock || writes_tensors_ || has_emitted(); }

  // Writes the reply's first cell.
  RK_DEVICE void publish(wire::Header header, u32 data) {
    if (threadIdx.x != 0) return;
    if (has_emitted()) {
      store_relaxed(&((wire::Control*)launch_.region)->dropped,
                    load_relaxed(&resume_state_of(launch_).dropped));
    }
    if (header.tag() != wire::kOk) failure_ = u64(header.tag() << 8 | header_.tag()) << 32 | data;
    if (!reply_cells_) return;
    if (must_fence() || header.has(wire::Header::kOutside)) {
      // Pairs with the acquire in Ring::take_reply.
      store_release(reply_cells_, wire::make_cell(data, header));
    } else {
      store_relaxed(reply_cells_, wire::make_cell(data, header));
    }
  }

  const wire::Launch& launch_;
  MessageScratch<Actor::kInlineReplyBytes>& scratch_;
  const wire::Header header_;
  const u32* const words_;
  const u32 stamp_;
  u64* const reply_cells_;
  u64& reply_buffers_taken_;
  const bool is_first_;  // In its window.
  bool finished_ = true, writes_tensors_ = false;
  u64 failure_ = 0;
};

}  // namespace rk
