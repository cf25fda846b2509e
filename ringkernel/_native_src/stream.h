// All that the native code asks of a backend: a queue of launches and copies that run in order.
// Only a successor runs beside the launch before it, and what comes after follows the successor.
#pragma once

#include <array>
#include <memory>

#include "cpu/abi.h"

namespace rk {

// Any thread may call these. They return 0, or an error number of the backend's own.
class Stream {
 public:
  static constexpr int kBusy = -1;
  static constexpr int kGone = 1 << 20;  // The error of a stream whose process has gone.

  virtual ~Stream() = default;
  virtual int launch(const wire::Launch& launch) = 0;
  virtual int copy(u64 to, u64 from, u64 bytes) = 0;
  // kBusy until all of the work has finished.
  virtual int query() = 0;
  // Whether a stream of some other library's, on the same device, has finished its work.
  virtual bool is_idle(void* other) = 0;
};

struct Shape {
  u32 blocks, threads, shared_bytes;
};

// Driver functions and handles come from Python, so the extension builds without any of CUDA.
struct CudaDriver {
  int (*launch)(void*, u32, u32, u32, u32, u32, u32, u32, void*, void**, void**);
  int (*launch_cooperative)(void*, u32, u32, u32, u32, u32, u32, u32, void*, void**);
  int (*copy)(u64, u64, size_t, void*);
  int (*query)(void*);
  int (*push_context)(void*);
  int (*pop_context)(void**);
  int (*exchange_capture_mode)(int*);
  int (*set_attribute)(void*, int, int);
};

// Successors take turns on `streams`. If there are to be none, the two may be the same.
std::unique_ptr<Stream> make_cuda_stream(const CudaDriver& driver, void* context,
                                         std::array<void*, 2> streams, void* function, Shape shape,
                                         bool cooperative, bool must_flush);

std::unique_ptr<Stream> make_cpu_stream(cpu::Entry entry, Shape shape, u64 seed);

// The two ends of a stream in another process. The first owns its socket, and the second returns
// when that is closed.
std::unique_ptr<Stream> make_remote_stream(int socket);
void serve_stream(Stream& stream, int socket);

// An ordinary launch: its blocks run in turn on the calling thread. Returns a cpu::Fault, or 0.
int run_on_cpu(cpu::Entry entry, Shape shape, const void* parameter, u64 seed);

}  // namespace rk
