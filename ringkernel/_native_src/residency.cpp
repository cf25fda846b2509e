#include "residency.h"

namespace rk {
namespace {

constexpr u64 kShortTickNs = 100'000;
// A launch in turn needs this long to reach the GPU. Evicting any sooner only lengthens the gap.
constexpr u64 kStagingNs = 50'000;
constexpr u64 kQueryNs = 50'000'000;
// The keeper goes on ticking this long after a launch, so that the next one need not wake it.
constexpr u64 kLingerNs = 100'000'000;

}  // namespace

// The rest of a lease is for the keeper to wake up late in, and for a successor to wait in until a
// neighbour's blocks have made room.
u64 Residency::renewal_ns() const {
  if (launch_.lease_ns == kNever) return kNever;
  return launch_.lease_ns - launch_.lease_ns / (overlaps() ? 2 : 10);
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
  if (now - launched_at_ >= kStagingNs) evict(to_evict_);
  // `left` is read first: once the kernel has left, the other two no longer change.
  const bool away = gone();
  const bool parked = load_relaxed(&control_.parked) == latest;
  if (!parked && load_relaxed(&control_.entered) != latest) {
    renew_at_ = after(now, renewal_ns());  // The lease has not begun.
    return false;
  }
  const bool stays = !parked && !away && evicted_ != latest;
  if (parked ? !has_work && !timers() : stays && now < renew_at_) return false;

  wire::Launch launch = launch_;
  launch.generation = latest + 1;
  launch.renewal = !parked;
  launch.finish_only = held;
  launch.timers = timers();
  if (launch.timers) launch.idle_ns = kNever;
  // Copies are queued only behind a kernel that has gone, so a successor overtakes none.
  launch.is_successor = stays && hands_over_ && overlaps();
  launch.hands_over = hands_over_ = overlaps();
  // An event-driven kernel with no work would have parked.
  launch.counts_away = !parked && !is_excused_ && (launch.idle_ns || has_work);
  if (!held) is_excused_ = false;
  if (!launch.is_successor) to_evict_ = latest;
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

  const u64 timer_ran_at = load_relaxed(&control_.timer_ran_at);
  const u64 progress = finished + entered + timer_ran_at + load_relaxed(&control_.left) +
                       load_relaxed(&control_.heartbeat);
  const bool owes = !away && (has_work || held || entered != latest || timer_ran_at % 2);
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
  } else if (evicted_ < to_evict_) {
    delay = kStagingNs;
  } else if (!held && (away || evicted_ == latest)) {
    delay = std::max(kShortTickNs, stalled_ns() / 8);
  } else if (!held && renew_at_ != kNever) {
    delay = renew_at_ > now ? renew_at_ - now : renewal_ns();
    // A lease is renewed by the last visit that found it not begun. One that is slow to begin must
    // still get its time.
    if (overlaps() && entered != latest) delay = std::max(renewal_ns(), stalled_ns()) / 8;
  }
  // A kernel with no free reply buffer takes no message until somebody collects.
  if (has_work && !held && launch_.geometry.reply_buffer_count)
    delay = std::min(delay, 10 * kShortTickNs);
  if (delay != kNever) delay = std::clamp(delay, kStagingNs, kQueryNs);
  // With no lease at all, each launch is one phase of a job, and the next is due at any moment.
  if (launch_.lease_ns == 0 && (has_work || half_done()) && !held) {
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
  note_time_away();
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
  is_excused_ = true;  // Another device has another clock.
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
  note_time_away();
  for (u64* word : {&control_.entered, &control_.parked, &control_.left})
    store_release(word, launched());
  store_relaxed(&control_.unfinished, 0);
  store_relaxed(&control_.timer_ran_at, 0);
  error_.store(0);
  stalled_ns_.store(0);
}

void Residency::trace(u64 address) {
  std::lock_guard lock(mutex_);
  launch_.trace = address;
}

void Residency::arrange(bool overlaps, bool is_crowded) {
  std::lock_guard lock(mutex_);
  overlaps_.store(overlaps);
  launch_.is_crowded = is_crowded;
}

void Residency::set_timers(u32 timers) {
  std::lock_guard lock(mutex_);
  timers_.store(timers);
}

void Residency::excuse_absence() {
  std::lock_guard lock(mutex_);
  is_excused_ = true;
}

// The kernel's own figure starts again after a restart, and the region is another's after the end.
void Residency::note_time_away() {
  if (!ended_) longest_away_ = std::max(longest_away_, load_relaxed(&control_.longest_away));
}

u64 Residency::longest_away_ns() {
  std::lock_guard lock(mutex_);
  note_time_away();
  return longest_away_;
}

bool Residency::has_timer_failed() {
  const u64 latest = load_acquire(&control_.timer_failed_at);
  return std::exchange(timer_failed_at_, latest) != latest;
}

}  // namespace rk
