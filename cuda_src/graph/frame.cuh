// Frame: all that the stages of a graph can reach.
#pragma once

#include "exchange.cuh"
#include "products.cuh"

namespace rk::graph {

// With time to spare, addresses that follow from it are worked out where they are used. Otherwise
// the compiler keeps them all in registers from one message, or layer, to the next.
RK_DEVICE int own_thread(bool has_time = RK_GRAPH_IS_LONG) {
  return int((has_time ? settled(u32(threadIdx.x)) : threadIdx.x) % rk_shape::kThreads);
}

struct Frame {
  Shared& shared;
  Local& local;
  u64* scratch;
  u8* state;
  const u8* request;  // Only block 0 has these two.
  u8* reply;

  template <class T>
  RK_DEVICE T* in_shared(u32 at) const {
    return (T*)((u8*)shared.values + at);
  }
  template <class T>
  RK_DEVICE T* in_device(u64 at) const {
    return as_global((T*)((u8*)scratch + RK_GRAPH_VALUES_AT + at));
  }
  template <class T>
  RK_DEVICE T* in_state(u64 at) const {
    return as_global((T*)(state + at));
  }
  template <class T>
  RK_DEVICE const T* in_weights(u64 at) const {
    return global_pointer<const T>(shared.weights + at);
  }
  template <class T>
  RK_DEVICE const T* in_request(u32 at) const {
    return (const T*)(request + at);
  }
  template <class T>
  RK_DEVICE T* in_reply(u32 at) const {
    return (T*)(reply + at);
  }

  // Of several checks that fail, the one with the highest code is the first in the model.
  RK_DEVICE void fail(u32 code) const { atomicMax(&shared.failure, code); }
};

}  // namespace rk::graph
