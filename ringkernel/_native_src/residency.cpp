#include "residency.h"

namespace rk {
namespace {

constexpr u64 kShortTickNs = 100'000;
// A successor needs this long to reach the GPU. Evicting any sooner only lengthens the gap.
constexpr u64 kStagingNs = 50'000;
constexpr u64 kQueryNs = 50'000'000;
// The keeper goes on ticking this long after a launch, so that the next one need not wake it.
constexpr u64 kLingerNs = 100'000'000;

}  // namespace

// The last tenth of a lease is for the keeper to wake up late in.
u64 Residency::renewal_ns() const {
  return launch_.lease_ns == kNever ? kNever : launch_.lease_ns - launch_.lease_ns / 10;
}

template <class Call>
int Residency::call_stream(std::unique_lock<std::mutex>& lock, Call call) {
  const std::shared_ptr<Stream> stream = stream_;
  if (!stream) return 0;
  ++calls_in_flight_;
  lock.unlock();
  const int result = call(*stream);
  lock.lock();
  --calls_in_flight_;
  if (result > 0 && !error() && stream == stream_) error_.store(result);
  return result;
}

bool Residency::advance(bool has_work) {
  std::unique_lock lock(mutex_);
  if (ended_ || urgent_holds_.load() || error()) return false;
  const u64 latest = launched(), now = now_ns();
  const bool held = holds_.load();
  if (held && !(gone() && left_unfinished(latest))) return false;
  if (evicted_ + 1 < latest && now - launched_at_ >= kStagingNs) evict(latest - 1);
  // `left` is read first: once the kernel has left, the other two no longer change.
  const bool away = gone();
  const bool parked = load_relaxed(&control_.parked) == latest;
  if (!parked && load_relaxed(&control_.entered) != latest) {
    renew_at_ = after(now, renewal_ns());  // The lease has not begun.
    return false;
  }
  if (!(parked ? has_work : away || evicted_ == latest || now >= renew_at_)) return false;

  wire::Launch launch = launch_;
  launch.generation = latest + 1;
  launch.renewal = !parked;
  launch.finish_only = held;
  launched_.store(launch.generation);
  launched_at_ = now;
  renew_at_ = after(now, renewal_ns());
  call_stream(lock, [&](Stream& stream) { return stream.launch(launch); });
  if (parked) evict(latest);  // It may have found a message in its last look, and stayed.
  return true;
}

u64 Residency::watch(bool has_work, u64 finished) {
  std::unique_lock lock(mutex_);
  if (ended_) return kNever;
  const u64 now = now_ns(), latest = launched();
  const bool away = gone(), held = holds_.load();
  const u64 entered = load_relaxed(&control_.entered);
  const bool parked = load_relaxed(&control_.parked) == latest;

  const u64 progress =
      finished + entered + load_relaxed(&control_.left) + load_relaxed(&control_.heartbeat);
  const bool owes = !away && (has_work || held || entered != latest);
  if (!owes || progress != progress_ || now - progress_at_ > stalled_ns() + 10 * kQueryNs)
    progress_at_ = now;
  progress_ = progress;
  stalled_ns_.store(now - progress_at_);

  u64 delay = kQueryNs;
  if (held && !urgent_holds_.load() && !still()) {
    delay = std::max(kShortTickNs, stalled_ns() / 8);  // It may leave with a message to finish.
  } else if (away && (held || (parked && !has_work))) {
    const bool lingers = !held && launch_.lease_ns && now - launched_at_ <= kLingerNs;
    delay = lingers ? std::min(kQueryNs, renewal_ns()) : kNever;
  } else if (evicted_ + 1 < latest) {
    delay = kStagingNs;
  } else if (!held && (away || evicted_ == latest)) {
    delay = std::max(kShortTickNs, stalled_ns() / 8);
  } else if (!held && renew_at_ != kNever) {
    delay = renew_at_ > now ? renew_at_ - now : renewal_ns();
  }
  // A kernel with no free reply buffer takes no message until somebody collects.
  if (has_work && !held && launch_.geometry.reply_buffer_count)
    delay = std::min(delay, 10 * kShortTickNs);
  if (delay != kNever) delay = std::clamp(delay, kStagingNs, kQueryNs);
  // With no lease at all, each launch is one phase of a job, and the next is due at any moment.
  if (launch_.lease_ns == 0 && has_work && !held) {
    const u64 waited = now - launched_at_;
    delay = waited < kShortTickNs ? 0 : std::min(delay, waited / 8);
  }

  if (!away && now - std::max(queried_at_, launched_at_) >= kQueryNs) {
    queried_at_ = now;
    call_stream(lock, [](Stream& stream) { return stream.query(); });
  }
  return after(now, delay);
}

void Residency::hold(Hold kind) {
  std::lock_guard lock(mutex_);
  ++holds_;
  urgent_holds_ += kind == Hold::kUrgent;
  evict(launched());
}

void Residency::evict(u64 generation) {
  if (!ended_ && evicted_ < generation) store_relaxed(&control_.evict, evicted_ = generation);
}

void Residency::release(Hold kind) {
  --holds_;
  urgent_holds_ -= kind == Hold::kUrgent;
}

void Residency::end() {
  hold(Hold::kUrgent);
  std::lock_guard lock(mutex_);
  ended_ = true;
}

void Residency::copy(u64 to, u64 from, u64 bytes) {
  std::unique_lock lock(mutex_);
  if (!ended_) call_stream(lock, [&](Stream& stream) { return stream.copy(to, from, bytes); });
}

bool Residency::is_idle(void* other) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Stream> stream = stream_;
  lock.unlock();
  return stream && stream->is_idle(other);
}

bool Residency::quiet() {
  std::unique_lock lock(mutex_);
  if (calls_in_flight_) return false;
  return call_stream(lock, [](Stream& stream) { return stream.query(); }) != Stream::kBusy;
}

void Residency::replace_stream(std::unique_ptr<Stream> stream) {
  std::lock_guard lock(mutex_);
  stream_ = std::move(stream);
}

void Residency::relocate(const wire::Launch& to) {
  std::lock_guard lock(mutex_);
  launch_.region = to.region;
  launch_.resume_state = to.resume_state;
  launch_.state = to.state;
  launch_.request_staging = to.request_staging;
  launch_.reply_staging = to.reply_staging;
}

void Residency::reset() {
  std::lock_guard lock(mutex_);
  stream_ = nullptr;
  if (ended_) return;
  for (u64* word : {&control_.entered, &control_.parked, &control_.left})
    store_release(word, launched());
  store_relaxed(&control_.unfinished, 0);
  error_.store(0);
  stalled_ns_.store(0);
}

void Residency::trace(u64 address) {
  std::lock_guard lock(mutex_);
  launch_.trace = address;
}

}  // namespace rk
