// Lays a region out.
#pragma once

#include "host.h"

namespace rk {

struct Needs {
  u32 capacity, stamp_bits;
  u32 inline_request_bytes, inline_reply_bytes, trailer_words;
  u32 request_arena_bytes;
  u32 reply_buffer_count, largest_reply_bytes;
  u32 emit_capacity, largest_emit_bytes;
};

inline wire::Geometry lay_out(const Needs& needs) {
  constexpr u32 kLine = 128, kPage = 4096;
  const auto cells = [](u32 bytes, u32 trailer_words) {
    return round_up(wire::request_cells_for(bytes, trailer_words), kLine / sizeof(wire::Cell));
  };
  wire::Geometry g{};
  g.capacity = needs.capacity;
  g.last_stamp = (1u << std::min(needs.stamp_bits, wire::Header::kStampBits)) - 1;
  g.request_cells = cells(needs.inline_request_bytes, needs.trailer_words);
  g.reply_cells = cells(needs.inline_reply_bytes, 0);
  g.request_arena_bytes = round_up(needs.request_arena_bytes, kLine);
  g.reply_buffer_count = needs.reply_buffer_count;
  g.reply_buffer_bytes = round_up(needs.largest_reply_bytes, kLine);
  g.emit_capacity = needs.emit_capacity;
  g.emit_bytes = round_up(wire::kUnitBytes + needs.largest_emit_bytes, 64);

  // A request and its reply are neighbours, so the poll has warmed the GPU's TLB for the reply.
  g.slots = round_up(sizeof(wire::Control), kPage);
  const u32 slots = wire::kFrontSlots + g.capacity;
  g.request_arena = round_up(g.slots + slots * g.slot_cells() * sizeof(wire::Cell), kPage);
  g.reply_buffers = round_up(g.request_arena + g.request_arena_bytes, kPage);
  g.emits = round_up(g.reply_buffers + g.reply_buffer_count * g.reply_buffer_bytes, kPage);
  g.bytes = round_up(g.emits + g.emit_capacity * g.emit_bytes, kPage);
  return g;
}

}  // namespace rk
