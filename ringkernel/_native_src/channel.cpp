#include "channel.h"

#include "keeper.h"

namespace rk {

Channel::Channel(u8* region, const wire::Launch& launch, Format format, Keeper& keeper)
    : ring(region, launch.geometry, format, [this] { ring_bell(); }),
      emits(region, launch.geometry),
      residency(*(wire::Control*)region, launch),
      keeper_(keeper),
      idle_ns_(launch.idle_ns),
      has_reply_buffers_(launch.geometry.reply_buffer_count) {}

bool Channel::is_local() const { return keeper_.is_local(); }

void Channel::advance(bool has_work) {
  const bool launched = residency.advance(has_work);
  if (is_doomed()) {
    end();
  } else if (launched) {
    constexpr u64 kLatestVisitNs = 100'000'000;
    keeper_.visit_within(sends_.load() ? 0 : std::min(residency.renewal_ns(), kLatestVisitNs));
  }
}

void Channel::wake() { advance(true); }

void Channel::wake_soon() { keeper_.visit_within(0); }

void Channel::hold(Hold kind) {
  residency.hold(kind);
  if (kind == Hold::kBetweenMessages && !residency.still()) keeper_.visit_within(0);
}

void Channel::release(Hold kind, bool warm) {
  residency.release(kind);
  // Pairs with the fence in `send`: a message that found the kernel held is seen here.
  fence_sequential();
  ring.collect();
  advance(warm || ring.has_unfinished());
  keeper_.visit_within(0);
}

void Channel::end() {
  residency.end();
  emits.end();
  ring.end();
  ended_.store(true);
  ring_bell();
}

void Channel::connect(std::vector<Feed> feeds, bool sends) {
  {
    std::lock_guard lock(feeds_mutex_);
    feeds_ = std::move(feeds);
    sends_.store(sends);
  }
  wake_soon();
}

Channel::Mail Channel::survey() {
  std::lock_guard lock(feeds_mutex_);
  Mail mail{};
  for (const Feed& feed : feeds_) {
    // The sender is read first: once it is seen to have left, its count is final.
    mail.is_expected |= !feed.sender->ended() && !feed.sender->residency.gone();
    const u64 taken = load_acquire(&feed.tally->taken);
    mail.is_waiting |= load_relaxed(&feed.tally->sent) > taken;
    mail.taken += taken;
  }
  return mail;
}

u64 Channel::tend() {
  // How often to look for a kernel that has mail, or is pushed back, if it is parked and if not.
  constexpr u64 kWhileParkedNs = 50'000, kWhileResidentNs = 1'000'000;
  // Collecting takes the ring's mutex, so it is left to the senders while they keep up.
  if (ring.finished() == finished_at_last_visit_ || residency.needs_waking() || has_reply_buffers_)
    ring.collect();
  finished_at_last_visit_ = ring.finished();
  // Read before the work. A sender may yet park with a request, if a link has no room for it.
  const bool was_gone = residency.gone();
  const Mail mail = survey();
  const bool has_work = ring.has_unfinished() || mail.is_waiting, sends = sends_.load();
  const bool launched = residency.advance(has_work);
  const u64 next = residency.watch(has_work, ring.finished() + mail.taken);
  if (is_doomed()) end();
  if (residency.timers() && residency.has_timer_failed()) ring_bell();
  if (launched && sends) return now_ns();  // Its receivers may have had their visit in this round.
  if (!(mail.is_expected || mail.is_waiting || (sends && (has_work || !was_gone))) ||
      residency.is_held())
    return next;
  const bool stays = idle_ns_ && residency.resident();
  return std::min(next, now_ns() + (stays ? kWhileResidentNs : kWhileParkedNs));
}

void Channel::ring_bell() {
  std::lock_guard lock(bell_mutex_);
  bell_.store(true);
  bell_changed_.notify_all();
}

void Channel::await_bell() {
  std::unique_lock lock(bell_mutex_);
  while (!bell_rang()) bell_changed_.wait(lock);
}

}  // namespace rk
