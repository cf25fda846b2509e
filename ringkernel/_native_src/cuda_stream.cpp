#include "stream.h"

namespace rk {
namespace {

constexpr int kNotReady = 600;          // CUDA_ERROR_NOT_READY
constexpr int kCaptureModeRelaxed = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED

class CudaStream final : public Stream {
 public:
  CudaStream(const CudaDriver& driver, void* context, void* stream, void* function, Shape shape,
             bool cooperative, bool must_flush)
      : driver_(driver),
        context_(context),
        stream_(stream),
        function_(function),
        shape_(shape),
        cooperative_(cooperative),
        must_flush_(must_flush) {}

  int launch(const wire::Launch& launch) override {
    void* parameters[] = {const_cast<wire::Launch*>(&launch)};
    return submit([&] {
      return cooperative_
                 ? driver_.launch_cooperative(function_, shape_.blocks, 1, 1, shape_.threads, 1, 1,
                                              shape_.shared_bytes, stream_, parameters)
                 : driver_.launch(function_, shape_.blocks, 1, 1, shape_.threads, 1, 1,
                                  shape_.shared_bytes, stream_, parameters, nullptr);
    });
  }

  int copy(u64 to, u64 from, u64 bytes) override {
    return submit([&] { return driver_.copy(to, from, bytes, stream_); });
  }

  int query() override {
    const int result = in_context([&] { return driver_.query(stream_); });
    return result == kNotReady ? kBusy : result;
  }

  bool is_idle(void* other) override {
    return in_context([&] { return driver_.query(other); }) == 0;
  }

 private:
  // The Windows driver model gathers work, and may hold it back until its stream is queried.
  template <class Call>
  int submit(Call call) const {
    return in_context([&] {
      const int error = call();
      if (error || !must_flush_) return error;
      const int result = driver_.query(stream_);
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
  void* const stream_;
  void* const function_;
  const Shape shape_;
  const bool cooperative_, must_flush_;
};

}  // namespace

std::unique_ptr<Stream> make_cuda_stream(const CudaDriver& driver, void* context, void* stream,
                                         void* function, Shape shape, bool cooperative,
                                         bool must_flush) {
  return std::make_unique<CudaStream>(driver, context, stream, function, shape, cooperative,
                                      must_flush);
}

}  // namespace rk
