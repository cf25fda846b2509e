// What the hardware allows, with no framework in the way. floors.py builds and calls this.
// The rings do a Python caller's work: copy a request in, double its floats on the GPU, copy the
// reply out, and check it.
#include <cooperative_groups.h>
#include <cuda_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "cells.h"

using rk::u32;
using rk::u64;
using rk::u8;

// As _Run in floors.py. The times are in nanoseconds.
struct Run {
  u32 count;
  const long long* pauses;
  long long* samples;
};

namespace {

// Every spin gives up after about ten seconds, so that a bug cannot hang the card.
constexpr long long kGiveUpCycles = 20'000'000'000ll;
#define SPIN_UNTIL(condition)                            \
  for (const long long began = clock64(); !(condition);) \
    if (clock64() - began > kGiveUpCycles) __trap()

__device__ u64 load(const u64* from) {
  u64 value;
  asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}
__device__ u64 acquire(const u64* from) {
  u64 value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}
__device__ void store(u64* to, u64 value) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}
__device__ void release(u64* to, u64 value) {
  asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(to), "l"(value) : "memory");
}

__global__ void one_word(const u64* in, u64* out, u32 count) {
  for (u32 i = 1; i <= count; ++i) {
    SPIN_UNTIL(load(in) == i);
    store(out, i);
  }
}

// Acquire an index, read the payload, write the reply, release an index.
constexpr u32 kPayloadCell = 16;
__global__ void textbook_ring(const u64* in, u64* out, u32 count, u32 vectors) {
  for (u32 i = 1; i <= count; ++i) {
    if (threadIdx.x == 0) {
      SPIN_UNTIL(acquire(in) == i);
    }
    __syncthreads();
    for (u32 k = threadIdx.x; k < vectors; k += blockDim.x) {
      const float4 v = ((const float4*)(in + kPayloadCell))[k];
      ((float4*)(out + kPayloadCell))[k] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
    }
    __syncthreads();
    if (threadIdx.x == 0) release(out, i);
  }
}

// A stamp in every 8 bytes and a thread for each: the poll is the payload read, with no fence.
// With `kGathers` it answers only once it has the whole request, as a handler does.
template <bool kGathers>
__global__ void stamped_ring(const u64* in, u64* out, u32 count) {
  for (u32 i = 1; i <= count; ++i) {
    u64 cell;
    SPIN_UNTIL((cell = load(in + threadIdx.x)) >> 32 == i);
    if (kGathers) __syncthreads();
    store(out + threadIdx.x, u64(i) << 32 | __float_as_uint(2 * __uint_as_float(u32(cell))));
  }
}

// Block 0 passes a word on to a whole cooperative grid, and answers after a grid barrier.
__global__ void whole_grid(const u64* in, u64* out, u32 count, volatile u32* go) {
  const auto grid = cooperative_groups::this_grid();
  for (u32 i = 1; i <= count; ++i) {
    if (grid.thread_rank() == 0) {
      SPIN_UNTIL(load(in) == i);
      *go = i;
    } else if (threadIdx.x == 0) {
      while (*go != i) {
      }
    }
    grid.sync();
    if (grid.thread_rank() == 0) store(out, i);
  }
}

// Two blocks pass a word back and forth through device memory.
__global__ void device_hop(volatile u32* box, u32 first, u32 trips) {
  volatile u32 *mine = box + 64 * blockIdx.x, *other = box + 64 * (1 - blockIdx.x);
  for (u32 i = first; i < first + trips; ++i) {
    if (blockIdx.x == 0) *other = i;
    while (*mine != i) {
    }
    if (blockIdx.x == 1) *other = i;
  }
}

__global__ void mapped_echo(const uint4* in, uint4* out, u32 count) {
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    out[i] = in[i];
}

__global__ void answer_once(u64* out, u64 value) { store(out, value); }

void require(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "floors: %s (%s)\n", what, cudaGetErrorString(cudaGetLastError()));
  abort();
}

template <class Ready>
void wait(Ready ready) {
  for (u64 spins = 0; !ready(); ++spins) require(spins < 20'000'000'000ull, "no answer");
}

class Rig {
 public:
  static constexpr size_t kBytes = 17 * 4096;
  static constexpr u32 kInputs = 7;
  u64 *in, *out;
  cudaStream_t stream;
  u32 demoted_reply_cells;  // Off the clock, since ringkernel does that while it waits.

  // On other pages each time, for the reason given at `rehoused` in cases.py.
  static Rig& fresh() {
    static Rig rig;
    require(!cudaHostAlloc(&rig.in, kBytes, cudaHostAllocMapped) &&
                !cudaHostAlloc(&rig.out, kBytes, cudaHostAllocMapped),
            "no memory");
    rig.demoted_reply_cells = 0;
    memset(rig.in, 0, kBytes);
    memset(rig.out, 0, kBytes);
    return rig;
  }

  template <class Call>
  void measure(const Run& run, Call call) {
    for (u32 i = 1; i <= run.count; ++i) {
      const long long pause = run.pauses[i - 1];
      const u64 until = rk::now_ns() + pause;
      if (pause >= 1'000'000) usleep(pause / 1000);
      while (rk::now_ns() < until) {
      }
      const u64 began = rk::now_ns();
      call(i);
      run.samples[i - 1] = rk::now_ns() - began;
      for (u32 cell = 0; cell < demoted_reply_cells; cell += 8) rk::demote_line(out + cell);
    }
    require(cudaStreamSynchronize(stream) == cudaSuccess, "the kernel failed");
  }

  // `call` gets the message's number, the request, and room for the reply.
  template <class Call>
  void measure_doubling(const Run& run, u32 floats, Call call) {
    std::vector<float> requests(kInputs * floats), expected(requests), reply(floats);
    for (size_t k = 0; k < requests.size(); ++k) expected[k] = 2 * (requests[k] = drand48());
    measure(run, [&](u32 i) {
      call(i, &requests[i % kInputs * floats], reply.data());
      require(!memcmp(reply.data(), &expected[i % kInputs * floats], 4 * floats), "a wrong answer");
    });
  }

  void ping(u32 i, bool demote) {
    rk::store_release(in, i);
    if (demote) rk::demote_line(in);
    wait([&] { return rk::load_acquire(out) == i; });
  }

 private:
  Rig() { require(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "no GPU"); }
};

}  // namespace

extern "C" {

// With `demote`, the host pushes the lines that it wrote to the shared cache, as ringkernel does.
void measure_one_word(Run run, int demote) {
  Rig& rig = Rig::fresh();
  one_word<<<1, 1, 0, rig.stream>>>(rig.in, rig.out, run.count);
  rig.measure(run, [&](u32 i) { rig.ping(i, demote); });
}

void measure_textbook_ring(Run run, u32 floats) {
  Rig& rig = Rig::fresh();
  const u32 vectors = floats / 4, threads = std::clamp(vectors, 32u, 1024u);
  textbook_ring<<<1, threads, 0, rig.stream>>>(rig.in, rig.out, run.count, vectors);
  rig.measure_doubling(run, floats, [&](u32 i, const float* request, float* reply) {
    memcpy(rig.in + kPayloadCell, request, 4 * floats);
    rig.ping(i, true);
    memcpy(reply, rig.out + kPayloadCell, 4 * floats);
  });
}

void measure_stamped_ring(Run run, u32 floats, int gathers) {
  Rig& rig = Rig::fresh();
  rig.demoted_reply_cells = floats >= 128 ? floats : 0;
  const auto ring = gathers ? stamped_ring<true> : stamped_ring<false>;
  ring<<<1, floats, 0, rig.stream>>>(rig.in, rig.out, run.count);
  rig.measure_doubling(run, floats, [&](u32 i, const float* request, float* reply) {
    rk::write_cells(rig.in, (const u8*)request, 4 * floats, {i});
    for (u32 cell = 0; cell < floats; cell += 8) rk::demote_line(rig.in + cell);
    u32 read = 0;
    wait(
        [&] { return (read = rk::read_cells(rig.out, (u32*)reply, read, floats, {i})) == floats; });
  });
}

void measure_whole_grid(Run run, u32 blocks, int demote) {
  Rig& rig = Rig::fresh();
  u32* go;
  require(!cudaMalloc(&go, sizeof *go) && !cudaMemsetAsync(go, 0, sizeof *go, rig.stream),
          "no GPU");
  void* arguments[] = {&rig.in, &rig.out, &run.count, &go};
  require(!cudaLaunchCooperativeKernel((void*)whole_grid, blocks, 256, arguments, 0, rig.stream),
          "the grid does not fit");
  rig.measure(run, [&](u32 i) { rig.ping(i, demote); });
  cudaFree(go);
}

// Each sample is the time of one of so many hops.
void measure_device_hop(Run run, u32 hops) {
  Rig& rig = Rig::fresh();
  u32* box;
  require(!cudaMalloc(&box, 512) && !cudaMemsetAsync(box, 0, 512, rig.stream), "no GPU");
  rig.measure(run, [&](u32 i) {
    device_hop<<<2, 1, 0, rig.stream>>>(box, i * hops, hops / 2);
    cudaStreamSynchronize(rig.stream);
  });
  for (u32 i = 0; i < run.count; ++i) run.samples[i] /= hops;
  cudaFree(box);
}

void measure_mapped_echo(Run run, u32 blocks, u32 bytes) {
  Rig& rig = Rig::fresh();
  uint4 *in, *out;
  require(!cudaHostAlloc(&in, bytes, cudaHostAllocMapped) &&
              !cudaHostAlloc(&out, bytes, cudaHostAllocMapped),
          "no memory");
  memset(in, 7, bytes);
  rig.measure(run, [&](u32) {
    mapped_echo<<<blocks, 1024, 0, rig.stream>>>(in, out, bytes / sizeof *in);
    cudaStreamSynchronize(rig.stream);
  });
  require(!memcmp(in, out, bytes), "a wrong echo");
  cudaFreeHost(in);
  cudaFreeHost(out);
}

void measure_launch_and_spin(Run run) {
  Rig& rig = Rig::fresh();
  rig.measure(run, [&](u32 i) {
    answer_once<<<1, 1, 0, rig.stream>>>(rig.out, i);
    wait([&] { return rk::load_acquire(rig.out) == i; });
  });
}
}
