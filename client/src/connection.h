// A client's ring, and its waits. To the ring and the residency the server is a kernel with no
// lease, so nothing needs a keeper: whoever sends wakes it, and whoever waits watches its socket.
#pragma once

#include "handshake.h"
#include "residency.h"
#include "ring.h"

namespace rk::client {

// The clock is first read when there is something to wait for, which is after the request has left.
class Patience {
 public:
  explicit Patience(u64 nanoseconds) : nanoseconds_(nanoseconds) {}

  bool is_none() const { return nanoseconds_ == 0; }
  double seconds() const { return nanoseconds_ / 1e9; }
  u64 left_at(u64 now) {
    if (!deadline_) deadline_ = after(now, nanoseconds_);
    return deadline_ > now ? deadline_ - now : 0;
  }

 private:
  const u64 nanoseconds_;
  u64 deadline_ = 0;
};

class Connection {
 public:
  // `region` is a mapping of the offer's size. This takes it over, and the socket too.
  Connection(u8* region, File& socket, const Offer& offer);

  // False in a forked child, which has not got the region.
  bool is_local() const;
  void set_spin(u64 nanoseconds) { spin_ns_.store(nanoseconds); }

  void expect_call() const { ring_.expect_call(); }
  // kClosed if the server has gone.
  Ring::Answer send(Request request, const Layout& layout, Ticket& ticket, Patience& patience);
  // False if the time ran out. If the server goes, the ticket is done.
  bool await(const Ticket& ticket, Patience& patience) {
    return wait(patience, [&] { return ticket.done(); });
  }
  // Takes a ticket out of the ring. False if it was done after all.
  bool abandon(Ticket& ticket) { return ring_.hand_over(ticket, nullptr); }
  // RK_OK, or why messages are left.
  rk_status drain();

 private:
  struct Unmap {
    size_t bytes;
    u64 forks;
    void operator()(u8* region) const;
  };

  Ring::Answer try_to_send(Request& request, const Layout& layout, Ticket& ticket);
  void wake();
  void end();
  // One step of a wait. False once the time is up.
  bool pause(Patience& patience);

  template <class Ready>
  bool wait(Patience& patience, Ready is_ready) {
    constexpr int kLooksPerPause = 256;  // Reading the clock would delay a reply.
    for (bool has_time = true;; has_time = pause(patience)) {
      for (int k = has_time && !patience.is_none() ? kLooksPerPause : 1; k > 0; --k) {
        ring_.collect();
        if (is_ready()) return true;
      }
      if (!has_time) return false;
    }
  }

  const std::unique_ptr<u8, Unmap> region_;
  const int socket_;  // The residency's stream owns it.
  Ring ring_;
  Residency residency_;
  std::atomic<u64> spin_ns_{100'000'000};
  // When a waiter first saw that count of finished messages.
  std::atomic<u64> finished_{kNever}, finished_at_{0};

  std::atomic<bool> has_gone_{false};

  std::mutex packing_;
  std::vector<u8> packed_;
};

}  // namespace rk::client
