// Many messages for one handler, which `map` sends as one that refers to arrays of them.
//
// A block takes a tile at a time: it copies requests to shared memory, with loads as wide as the
// bus likes them, handles them there, and copies their replies out in the same way.
#pragma once

#include "body.cuh"

namespace rk {

constexpr u32 kMaxTileMessages = 256;
// How long the blocks of a spread batch work by themselves before they think of giving way.
constexpr u32 kStintCycles = 10 * kWindowCycles;

// `to` and `from` lie alike within their units.
template <u32 kThreads>
RK_DEVICE void copy_bytes(u8* to, const u8* from, u32 bytes) {
  const u32 head = least(bytes, u32(-u64(from) % sizeof(Unit)));
  const u32 tail = head + (bytes - head) / sizeof(Unit) * sizeof(Unit);
  const u32 odd = threadIdx.x < sizeof(Unit) ? threadIdx.x : tail + threadIdx.x - sizeof(Unit);
  const bool has_odd = threadIdx.x < sizeof(Unit) ? odd < head : odd < bytes;
  const u8 byte = has_odd ? from[odd] : 0;
  copy_units<kThreads, (kThreads < 256 ? 4 : 2)>(to + head, from + head, tail - head);
  if (has_odd) to[odd] = byte;
}

// In place of a handler whose batches do not come to this runner.
struct NoBatch {
  static constexpr bool kInBatches = false;
  static constexpr Scope kScope = Scope::kThread;
  using Request = Payload<u8, 0>;
  using Reply = Request;
};

// A batch runs in order on one block, or with `kSpread` on all of them at once. `Handlers` is the
// user's, by tag. All but the bodies is compiled once, since every kernel carries this.
template <bool kSpread, class Shape, class... Handlers>
struct Batch {
  template <class Order, class Result, class State, class Ctx, class... Rest>
  static RK_DEVICE void run(const Order& order, Result& result, State& state, const Ctx& ctx,
                            Rest&... rest) {
    __shared__ Tile tile;
    Runner<Order, Result, State> runner{order, result, &state - ctx.instance(), ctx.crew_, tile};
    with_handler(List<Handlers...>{}, order.handler, [&](auto handler) {
      using Handler = decltype(handler);
      // In a broadcast, one request is for every instance in turn.
      runner.request_stride = Shape::kInstances > 1 && order.to_all ? 0 : Handler::Request::kBytes;
      runner.request_bytes = Handler::Request::kBytes;
      runner.reply_bytes = Handler::Reply::kBytes;
      runner.most_messages = messages_in_tile<Handler>();
      return true;
    });
    if constexpr (kSpread) {
      runner.spread(ctx, rest...);
    } else {
      runner.in_order(ctx, rest...);
    }
  }

 private:
  static constexpr u32 kThreads = Shape::kThreads;

  template <class Handler>
  static constexpr u32 size_of() {
    return most(most(Handler::Request::kBytes, Handler::Reply::kBytes), 1u);
  }
  template <class Handler>
  static constexpr u32 messages_in_tile() {
    const u32 at_once = Handler::kScope == Scope::kThread ? least(kThreads, kMaxTileMessages) : 16;
    return least((kSpread ? wire::kSpreadTileBytes : wire::kOrderedTileBytes) / size_of<Handler>(),
                 kSpread ? at_once : kMaxTileMessages);
  }
  static constexpr u32 tile_units() {
    u32 bytes = 0;
    ((bytes = most(bytes, messages_in_tile<Handlers>() * size_of<Handlers>())), ...);
    return bytes / sizeof(Unit) + 2;
  }

  struct Tile {
    Unit requests[tile_units()], replies[tile_units()];
    u32 failed[kMaxTileMessages / 32];
    u32 first, handled;
  };

  template <class Order, class Result, class State>
  struct Runner {
    const Order& order;
    Result& result;
    State* states;
    Crew<Shape>& crew;
    Tile& tile;
    u32 request_stride = 0, request_bytes = 0, reply_bytes = 0, most_messages = 1;

    template <class Ctx, class... Rest>
    RK_DEVICE void in_order(const Ctx& ctx, Rest&... rest) {
      for (u32 first = u32(ctx.resumed_at()); first < order.count;) {
        first += run_tile(first, least(most_messages, order.count - first), rest...);
        if (ctx.leader()) report(first < order.count ? first : 0);
        if (first < order.count && ctx.give_way(first)) return;
      }
    }

    // Blocks claim tiles from a counter in the reply, which outlasts giving way.
    template <class Ctx, class... Rest>
    RK_DEVICE void spread(const Ctx& ctx, Rest&... rest) {
      const u32 all = order.count;
      const u32 each = least(most_messages, (all + Shape::kBlocks - 1) / Shape::kBlocks);
      for (;;) {
        const u32 began = cycles();
        bool is_done = false;
        while (!is_done && !has_passed(began, kStintCycles)) {
          if (threadIdx.x == 0) tile.first = atomicAdd(&result.claimed, each);
          __syncthreads();
          const u32 first = tile.first;
          if (!(is_done = first >= all)) run_tile(first, least(each, all - first), rest...);
        }
        is_done = ctx.all_reduce(bit_or, is_done);
        if (ctx.leader()) report(is_done ? 0 : load_volatile(&result.claimed));
        if (is_done || ctx.give_way(1)) return;
      }
    }

    // Tells the host how far an unfinished batch has come, in case the kernel is terminated.
    RK_DEVICE void report(u32 handled) const {
      const u64 failed = handled ? load_volatile(&result.failed) : 0;
      store_relaxed(&((wire::Control*)crew.launch.region)->batch, failed << 32 | handled);
    }

    // A barrier, so that all threads agree.
    static RK_DEVICE bool has_passed(u32 began, u32 limit) {
      return __syncthreads_or(threadIdx.x == 0 && cycles() - began >= limit);
    }

    RK_DEVICE const u8* requests(u32 first) const {
      return order.requests.data() + u64(first) * request_stride;
    }
    RK_DEVICE u8* replies(u32 first) const {
      return order.replies.data() + u64(first) * reply_bytes;
    }
    static RK_DEVICE u8* alike(Unit* units, const u8* other) {
      return (u8*)units + u64(other) % sizeof(Unit);
    }

    // Returns how many it handled. In order, a slow handler stops early so that it can give way.
    template <class... Rest>
    RK_DEVICE u32 run_tile(u32 first, u32 count, Rest&... rest) {
      const u8* const from = requests(first);
      u8* const to = replies(first);
      u8 *const in = alike(tile.requests, from), *const out = alike(tile.replies, to);
      copy_bytes<kThreads>(in, from, most(count * request_stride, request_bytes));
      zero_units<kThreads>(tile.replies, count * reply_bytes + sizeof(Unit));
      if (threadIdx.x < kMaxTileMessages / 32) tile.failed[threadIdx.x] = 0;
      __syncthreads();
      with_handler(List<Handlers...>{}, order.handler, [&](auto handler) {
        using Handler = decltype(handler);
        if constexpr (Handler::kInBatches)
          count = handle_all<Handler>(first, count, in, out, rest...);
        return true;
      });
      copy_bytes<kThreads>(to, out, count * reply_bytes);
      __syncthreads();
      return count;
    }

    // Ends in a barrier.
    template <class Handler, class... Rest>
    RK_DEVICE u32 handle_all(u32 first, u32 count, const u8* in, u8* out, Rest&... rest) {
      constexpr u32 kIn = Handler::Request::kBytes, kOut = Handler::Reply::kBytes;
      // Where the size allows it, the arrays start on a unit. Knowing so makes accesses wide.
      if (kIn % sizeof(Unit) == 0) in = (const u8*)tile.requests;
      if (kOut % sizeof(Unit) == 0) out = (u8*)tile.replies;
      const u32 stride = request_stride ? kIn : 0, began = cycles();
      const auto handle = [&](u32 k) {
        const u32 instance = instance_of(first + k);
        const BatchFailures failures{&tile.failed[k / 32], 1u << k % 32, first + k, &result.failed,
                                     &result.first_failure};
        const auto run = [&](const u8* request) {
          Handler::body(*(const typename Handler::Request::Type*)request,
                        *(typename Handler::Reply::Type*)(out + k * kOut), states[instance],
                        rest..., Context<Handler::kScope, Shape>(crew, instance, &failures));
        };
        if constexpr (Handler::kScope == Scope::kThread && kIn && kIn <= 128 &&
                      kIn % sizeof(Unit) == 0) {
          // In registers, no read of the request has to wait for a write to the reply.
          Unit copy[kIn / sizeof(Unit)];
          RK_UNROLL
          for (u32 i = 0; i < kIn / sizeof(Unit); ++i)
            copy[i] = ((const Unit*)(in + k * stride))[i];
          run((const u8*)copy);
        } else {
          run(in + k * stride);
        }
      };

      u32 k = 0;
      if constexpr (Handler::kScope == Scope::kBlock) {
        do {
          handle(k);
          finish_body<Handler::kMayReturn>();
        } while (++k < count && (kSpread || !has_passed(began, kWindowCycles)));
      } else if constexpr (kSpread) {
        if (threadIdx.x < count) handle(threadIdx.x);
        __syncthreads();
        k = count;
      } else {
        // Between two readings of the clock, the compiler can keep the state in registers.
        if (threadIdx.x == 0) {
          do {
            RK_NO_UNROLL
            for (const u32 end = least(count, 4 * k + 1); k < end; ++k) handle(k);
          } while (k < count && cycles() - began < kWindowCycles / 4);
          tile.handled = k;
        }
        __syncthreads();
        k = tile.handled;
      }
      return k;
    }

    RK_DEVICE u32 instance_of(u32 index) const {
      if (Shape::kInstances == 1) return 0;
      if (order.to_all) return order.first_instance + index;
      return order.instances.empty() ? crew.outcome.instance : order.instances[index];
    }
  };
};

}  // namespace rk
