#include "connection.h"

#include <pthread.h>
#include <sys/mman.h>

namespace rk::client {
namespace {

// Asking for the process's number would be a system call.
u64 forks() {
  static std::atomic<u64> count{0};
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count.load(std::memory_order_relaxed);
}

wire::Launch launch_for(const Offer& offer) {
  wire::Launch launch{};
  launch.geometry = offer.geometry;
  launch.lease_ns = launch.idle_ns = kNever;
  return launch;
}

}  // namespace

void Connection::Unmap::operator()(u8* region) const {
  if (forks == client::forks()) munmap(region, bytes);
}

Connection::Connection(u8* region, File& socket, const Offer& offer)
    : region_(region, {offer.geometry.bytes, forks()}),
      socket_(socket.get()),
      ring_(region, offer.geometry, {offer.inline_request_bytes, offer.instances > 1, false},
            [] {}),
      residency_(*(wire::Control*)region, launch_for(offer)) {
  residency_.replace_stream(make_remote_stream(socket_));
  socket.release();
  for (const Offer::Handler& handler : offer.handlers)
    if (const Layout& layout = handler.request.layout; !layout.vectors.empty())
      packed_.resize(std::max<size_t>(packed_.size(), layout.bytes));
  residency_.release(Hold::kBetweenMessages);
  wake();
}

bool Connection::is_local() const { return region_.get_deleter().forks == forks(); }

void Connection::wake() {
  residency_.advance(true);
  if (residency_.error()) end();
}

void Connection::end() {
  ring_.end();
  has_gone_.store(true);
}

Ring::Answer Connection::try_to_send(Request& request, const Layout& layout, Ticket& ticket) {
  if (layout.vectors.empty()) return ring_.send(request, &ticket);
  std::lock_guard lock(packing_);
  Request cut = request;
  cut.data = packed_.data();
  cut.bytes = layout.pack((const u8*)request.data, packed_.data());
  return ring_.send(cut, &ticket);
}

Ring::Answer Connection::send(Request request, const Layout& layout, Ticket& ticket,
                              Patience& patience) {
  Ring::Answer answer = try_to_send(request, layout, ticket);
  // Only a message that finishes makes room.
  for (u64 tried_at = kNever; answer == Ring::kFull;
       answer = try_to_send(request, layout, ticket)) {
    if (!wait(patience, [&] { return ring_.finished() != tried_at; })) return answer;
    tried_at = ring_.finished();
  }
  // Orders the message before the load of `parked`. Pairs with the fence in ClientRing::tend: one
  // of the two always sees the other.
  fence_sequential();
  if (answer == Ring::kAccepted && residency_.needs_waking()) wake();
  return answer;
}

bool Connection::pause(Patience& patience) {
  constexpr u64 kLongestSleepNs = 2'000'000;
  const u64 now = now_ns(), left = patience.left_at(now), finished = ring_.finished();
  if (finished_.load(std::memory_order_relaxed) != finished) {
    finished_at_.store(now, std::memory_order_relaxed);
    finished_.store(finished, std::memory_order_relaxed);
  }
  // Counted across waits, so that a caller whose timeouts are short still learns of a death.
  const u64 silence = now - std::min(now, finished_at_.load(std::memory_order_relaxed));
  // The server says nothing after its greeting, so any news is its end.
  if (silence >= spin_ns_.load() &&
      await_news(socket_, std::min({left, silence / 32, kLongestSleepNs})))
    end();
  return left > 0;
}

rk_status Connection::drain() {
  const bool had_gone = has_gone_.load();
  for (u64 finished; (finished = ring_.finished()) < ring_.accepted();) {
    Patience patience(5'000'000'000);
    if (!wait(patience, [&] { return ring_.finished() > finished; })) return RK_TIMEOUT;
  }
  return has_gone_.load() && !had_gone ? RK_GONE : RK_OK;
}

}  // namespace rk::client
