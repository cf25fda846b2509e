// The host's end of the ring of emitted values.
#pragma once

#include <cstring>
#include <deque>
#include <mutex>
#include <vector>

#include "clock.h"

namespace rk {

struct Emitted {
  u32 tag = 0;
  std::vector<u8> payload;
};

class EmitRing {
 public:
  EmitRing(u8* region, const wire::Geometry& geometry) : region_(region), geometry_(geometry) {}

  bool receive(Emitted& value) {
    std::lock_guard lock(mutex_);
    if (leftovers_.empty()) return !ended_ && take(value);
    value = std::move(leftovers_.front());
    leftovers_.pop_front();
    return true;
  }

  // Whether `receive` would find a value.
  bool has_any() {
    std::lock_guard lock(mutex_);
    return !leftovers_.empty() || (!ended_ && next());
  }

  u64 dropped() {
    std::lock_guard lock(mutex_);
    return dropped_ + (ended_ ? 0 : load_relaxed(&control().dropped));
  }

  // Moves what is unread out of the region, so that it outlives the kernel.
  void end() {
    std::lock_guard lock(mutex_);
    if (ended_) return;
    empty_region();
    ended_ = true;
  }

  // Once nothing writes the region: keeps what is unread, and makes the ring as new.
  void reset() {
    std::lock_guard lock(mutex_);
    if (ended_) return;
    empty_region();
    std::memset(region_ + geometry_.emits, 0, geometry_.emit_capacity * geometry_.emit_bytes);
    store_relaxed(&control().dropped, 0);
    store_relaxed(&control().emits_read, read_ = 0);
  }

 private:
  void empty_region() {
    Emitted value;
    // A handler that never returns may never stop emitting.
    for (u32 count = 0; count < geometry_.emit_capacity && take(value); ++count)
      leftovers_.push_back(std::move(value));
    dropped_ += load_relaxed(&control().dropped);
  }

  wire::Control& control() const { return *(wire::Control*)region_; }

  // The slot of the next value, if that has arrived.
  const u8* next() const {
    if (geometry_.emit_capacity == 0) return nullptr;
    const u8* slot =
        region_ + geometry_.emits + read_ % geometry_.emit_capacity * geometry_.emit_bytes;
    // Pairs with the release in Emitter::send.
    const wire::Header header = wire::header_of(load_acquire((const wire::Cell*)slot));
    return header.stamp() == wire::emit_stamp(read_, geometry_) ? slot : nullptr;
  }

  bool take(Emitted& value) {
    const u8* const slot = next();
    if (!slot) return false;
    const wire::Cell first = load_relaxed((const wire::Cell*)slot);
    Clock::observe(control());
    const u8* payload = slot + wire::kUnitBytes;
    value.tag = wire::header_of(first).tag();
    const u32 bytes = std::min(wire::data_of(first), geometry_.emit_bytes - wire::kUnitBytes);
    value.payload.assign(payload, payload + bytes);
    // The slot has been read. Pairs with the acquire in Emitter::claim.
    store_release(&control().emits_read, ++read_);
    return true;
  }

  u8* const region_;
  const wire::Geometry geometry_;
  std::mutex mutex_;
  u64 read_ = 0, dropped_ = 0;
  bool ended_ = false;
  std::deque<Emitted> leftovers_;
};

}  // namespace rk
