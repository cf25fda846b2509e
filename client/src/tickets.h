// The messages that have been submitted and not yet polled, each with room for its reply.
#pragma once

#include "offer.h"
#include "ring.h"

namespace rk::client {

// An entry is free, is out under its id, or is held by one thread. Each exchange of its state hands
// its other fields on to the next holder.
class Tickets {
 public:
  struct Entry {
    std::atomic<u64> state{kFree};
    u64 id;
    u8* reply;
    Ticket ticket;
  };

  explicit Tickets(const Offer& offer)
      : entries_(std::min<u64>(offer.geometry.capacity, kMostEntries)) {
    size_t largest = 1;
    for (const Offer::Handler& handler : offer.handlers)
      largest = std::max<size_t>(largest, handler.reply.layout.bytes);
    replies_.resize(entries_.size() * largest);
    for (size_t k = 0; k < entries_.size(); ++k) entries_[k].reply = &replies_[k * largest];
  }

  // Null if all are out.
  Entry* hold_new() {
    const size_t first = latest_.load(std::memory_order_relaxed);
    for (size_t k = 0; k < entries_.size(); ++k) {
      const size_t index = (first + k) % entries_.size();
      Entry& entry = entries_[index];
      if (!hold(entry, kFree)) continue;
      latest_.store(index, std::memory_order_relaxed);
      entry.id = serial_.fetch_add(1, std::memory_order_relaxed) * kMostEntries + index;
      entry.ticket.verdict.store(kPending, std::memory_order_relaxed);
      return &entry;
    }
    return nullptr;
  }
  // Null unless that one is out.
  Entry* hold(u64 id) {
    const size_t index = id % kMostEntries;
    const bool is_out = id >= kMostEntries && index < entries_.size() && hold(entries_[index], id);
    return is_out ? &entries_[index] : nullptr;
  }
  static void let_out(Entry& entry) { entry.state.store(entry.id, std::memory_order_release); }
  static void free(Entry& entry) { entry.state.store(kFree, std::memory_order_release); }

 private:
  static constexpr u64 kFree = 0, kHeld = 1, kMostEntries = 1024;
  // For all clients, so that none takes another's ticket for its own.
  static inline std::atomic<u64> serial_{1};

  static bool hold(Entry& entry, u64 from) {
    return entry.state.load(std::memory_order_relaxed) == from &&
           entry.state.compare_exchange_strong(from, kHeld, std::memory_order_acquire);
  }

  std::vector<Entry> entries_;
  std::vector<u8> replies_;
  std::atomic<size_t> latest_{0};
};

}  // namespace rk::client
