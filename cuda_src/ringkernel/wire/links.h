// The format of messages between kernels, shared by the GPU, the host and the CPU backend.
//
// Links. All that one kernel sends to another goes through one link, in order: a queue in device
// memory with one writer and one reader. A kernel's inbox is the links that lead to it.
//
//   taken | slot 0 | slot 1 | ...
//
// Message n lies in slot n % depth. It starts with a row of `row_cells` cells, each 4 bytes of data
// under the stamp n + 1: a Header, the instance, the two halves of a clock, and the payload's first
// words. The whole row is written every time, so no stamp grows old. The rest of a long payload
// follows as plain words, which are released before the row.
//
// Room. The receiver stores how many messages it has finished in `taken`, with release. A sender
// takes no message unless every link that its handler may send to has room for `need` more.
//
// Far links. Between two devices the queue lies with the receiver if the sender has peer access to
// it, and otherwise in mapped memory. Either way there are only loads and stores, of system scope.
//
// Waking. A GPU cannot launch a kernel, so both ends copy their counts to a Tally in mapped memory.
// The keeper launches a parked receiver whose counts differ. It keeps looking for as long as a
// sender is on the device, and once more after it has seen that sender leave.
#pragma once

#include "wire.h"

namespace rk::wire {

constexpr u32 kMaxLinks = 32, kMaxRoutes = 32, kMaxOutlets = 8;
constexpr u32 kLinkSlotsAt = 128, kRowCells = 32, kRowHead = 4;
constexpr u32 kAnyInstance = ~0u;

struct Tally {
  u64 sent;               // Written by the sender.
  alignas(64) u64 taken;  // These three by the receiver, or by the host while that is away.
  u64 failed;             // Of those taken.
  u64 failure;            // The latest: its handler's code, then a tag and a Status in a byte each.
};

struct Link {
  u64 queue;   // The receiver's device memory, or mapped memory.
  u64 tally;   // Mapped memory.
  u32 number;  // For traces.
  u32 depth, slot_bytes;
  u16 row_cells, is_far;
  u32 need;     // These two for the sender: the most that one message adds,
  u32 outlets;  // and a bit for each outlet with a route here.
};

// What instance `source` sends through an outlet goes to a handler of instance `target`. If that is
// kAnyInstance, the sender names one, or else it is the one with the sender's own number.
struct Route {
  u32 outlet, source, link, tag, target;
  u32 reach;  // The receiver's instances.

  constexpr bool carries(u32 through, u32 sender) const {
    return outlet == through && (source == kAnyInstance || source == sender);
  }
};

// A kernel's connections, in device memory. The host writes them between two messages.
struct Wiring {
  u32 inlet_count, link_count, route_count;
  Link inlets[kMaxLinks], links[kMaxLinks];
  Route routes[kMaxRoutes];
};
static_assert(sizeof(Wiring) <= kTimersAt - kWiringAt);

}  // namespace rk::wire
