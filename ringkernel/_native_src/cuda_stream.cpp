#include <atomic>

#include "stream.h"

namespace rk {
namespace {

constexpr int kNotReady = 600;          // CUDA_ERROR_NOT_READY
constexpr int kCaptureModeRelaxed = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr int kCarveOut = 9;            // CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
constexpr int kDefaultCarveOut = -1, kLargestCarveOut = 100;

class CudaStream final : public Stream {
 public:
  CudaStream(const CudaDriver& driver, void* context, std::array<void*, 2> streams, void* function,
             Shape shape, bool cooperative, bool must_flush)
      : driver_(driver),
        context_(context),
        streams_(streams),
        function_(function),
        shape_(shape),
        cooperative_(cooperative),
        must_flush_(must_flush) {}

  int launch(const wire::Launch& launch) override {
    void* parameters[] = {const_cast<wire::Launch*>(&launch)};
    if (launch.is_successor) turn_ ^= 1;
    return submit([&] {
      // A multiprocessor divides its memory between shared memory and L1 only while it is empty.
      // So a kernel that is to have company asks for all the shared memory that there can be.
      const int wanted = launch.is_crowded ? kLargestCarveOut : kDefaultCarveOut;
      if (carve_out_.exchange(wanted) != wanted)
        if (const int error = driver_.set_attribute(function_, kCarveOut, wanted)) return error;
      return cooperative_
                 ? driver_.launch_cooperative(function_, shape_.blocks, 1, 1, shape_.threads, 1, 1,
                                              shape_.shared_bytes, stream(), parameters)
                 : driver_.launch(function_, shape_.blocks, 1, 1, shape_.threads, 1, 1,
                                  shape_.shared_bytes, stream(), parameters, nullptr);
    });
  }

  int copy(u64 to, u64 from, u64 bytes) override {
    return submit([&] { return driver_.copy(to, from, bytes, stream()); });
  }

  int query() override {
    const int result = in_context([&] {
      const int first = driver_.query(streams_[0]);
      return first || streams_[0] == streams_[1] ? first : driver_.query(streams_[1]);
    });
    return result == kNotReady ? kBusy : result;
  }

  bool is_idle(void* other) override {
    return in_context([&] { return driver_.query(other); }) == 0;
  }

 private:
  void* stream() const { return streams_[turn_.load()]; }

  // The Windows driver model gathers work, and may hold it back until its stream is queried.
  template <class Call>
  int submit(Call call) const {
    return in_context([&] {
      const int error = call();
      if (error || !must_flush_) return error;
      const int result = driver_.query(stream());
      return result == kNotReady ? 0 : result;
    });
  }

  // Leaves the thread's context as it was, and does not spoil a graph capture elsewhere.
  template <class Call>
  int in_context(Call call) const {
    if (const int error = driver_.push_context(context_)) return error;
    int mode = kCaptureModeRelaxed;
    driver_.exchange_capture_mode(&mode);
    const int result = call();
    driver_.exchange_capture_mode(&mode);
    void* popped;
    driver_.pop_context(&popped);
    return result;
  }

  const CudaDriver driver_;
  void* const context_;
  const std::array<void*, 2> streams_;
  void* const function_;
  const Shape shape_;
  const bool cooperative_, must_flush_;
  std::atomic<u32> turn_{0};
  std::atomic<int> carve_out_{0};  // Neither, since the function may have had another stream.
};

}  // namespace

std::unique_ptr<Stream> make_cuda_stream(const CudaDriver& driver, void* context,
                                         std::array<void*, 2> streams, void* function, Shape shape,
                                         bool cooperative, bool must_flush) {
  return std::make_unique<CudaStream>(driver, context, streams, function, shape, cooperative,
                                      must_flush);
}

}  // namespace rk
