// The wire format, shared by the GPU, the native host code and the CPU backend.
//
// A kernel and its host share one region of mapped host memory. The region holds offsets and no
// pointers. Only loads and stores cross PCIe, and every word has one writer at a time.
//
//   Control | slots | request arena | reply buffers | emit slots
//
// Cells. A cell is one aligned 8-byte word, written and read whole: 4 bytes of payload in its low
// half and a Header in its high half. All cells of a message carry the same header, which ends in
// a stamp. A cell is valid when it has the stamp that its reader expects. The stamp counts a slot's
// laps from 1 to `last_stamp` and starts again, so a zeroed cell is never valid. Cells may become
// visible in any order; a message has arrived once all of its cells are valid.
//
// Slots. A slot is `request_cells` cells that the host writes, then `reply_cells` cells that the
// kernel writes. A message fills them from the start, and has at least one. The host writes a
// request's first cell last, with release. Every request gets a reply, if only a status, and
// replies come in order. The host owns the slot again once it has read the reply.
//
// Order. Two front slots are used in turn, and `capacity` back slots round and round. A request
// sent while an earlier one is unfinished has kBacklog set, and the next request then takes a back
// slot; otherwise it takes a front one. So a caller who waits for each reply stays within a few
// cache lines, and a backlog lies in a row where one poll can read it. Position is this rule.
//
// Trailers. Behind a request's words in its cells, and counted with them, come its instance if the
// kernel has several, and then the sender's clock, low half first, if the kernel keeps one.
//
// Wrap. A short message leaves older stamps in its slot's tail. So that none of them lives to be
// expected again, the host zeroes each slot that it takes back in a lap where `scrubs` holds.
//
// Arenas. A payload too long for its slot travels as plain bytes, and its header has kOutside set.
// The first cell then has the payload's size. A request has a second, with its offset in the
// request arena, a multiple of 16. A reply lies in the next reply buffer, counting round; the
// kernel takes no message unless a reply buffer is free.
//
// Payloads. A payload is the C struct of its type. A Vector in it is a 16-byte head, whose first
// word is the length, followed by the elements; the unused elements are cut out, in 16-byte units.
//
// Emits. Emitted value n uses emit slot n % emit_capacity: a cell with its size, stored with
// release, and the payload as plain bytes from offset 16. What finds no slot is dropped and
// counted.
//
// Parking. A kernel about to leave for want of work stores its generation in `parked`, fences, and
// looks at the ring once more. A sender stores its message, fences, and launches the next
// generation if `parked` names the latest one. At least one of the two sees the other.
//
// Giving way. A long handler may leave between two of its steps. Its request then stays in its slot
// with no reply, and the next generation takes it up again.
//
// Handing over. A generation follows the last in its stream, or else overlaps it as a successor. A
// successor stores `relieved` once all of its blocks are resident, and touches neither the region
// nor the state before `released` names its predecessor.
#pragma once

namespace rk {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
static_assert(sizeof(u32) == 4 && sizeof(u64) == 8);

constexpr u32 round_up(u32 value, u32 unit) { return (value + unit - 1) / unit * unit; }

namespace wire {

constexpr u32 kUnitBytes = 16;  // Alignment of everything that travels as plain bytes.
constexpr u32 kMaxInlineBytes = 4096 + kUnitBytes;
constexpr u32 kMaxHandlers = 256;
constexpr u32 kFrontSlots = 2;
constexpr u64 kNever = ~0ull;

// The tag of a reply. kFailed has the handler's code as its payload.
enum Status : u32 { kOk, kFailed, kOverflow, kMalformed, kStranded, kMissent };

// From the lowest bit: an 8-bit tag (a handler, a Status or an emit), 3 flags, the number of
// payload words in the cells in 11 bits, and a 10-bit stamp.
struct Header {
  static constexpr u32 kOutside = 1 << 8;   // The payload is in an arena.
  static constexpr u32 kOneWay = 1 << 9;    // The sender wants the status and no payload.
  static constexpr u32 kBacklog = 1 << 10;  // The next request is in a back slot.
  static constexpr u32 kWordsShift = 11, kWordsMask = 2047;
  static constexpr u32 kStampShift = 22, kStampBits = 32 - kStampShift;

  u32 bits;

  static constexpr Header make(u32 tag_and_flags, u32 bytes, u32 stamp) {
    return {tag_and_flags | (bytes + 3) / 4 << kWordsShift | stamp << kStampShift};
  }
  constexpr u32 tag() const { return bits & (kMaxHandlers - 1); }
  constexpr bool has(u32 flag) const { return bits & flag; }
  constexpr u32 words() const { return bits >> kWordsShift & kWordsMask; }
  constexpr u32 cells() const { return words() ? words() : 1; }
  constexpr u32 stamp() const { return bits >> kStampShift; }
};
static_assert(kMaxInlineBytes / 4 + 3 <= Header::kWordsMask);

using Cell = u64;
constexpr Cell make_cell(u32 data, Header header) { return u64(header.bits) << 32 | data; }
constexpr u32 data_of(Cell cell) { return u32(cell); }
constexpr Header header_of(Cell cell) { return {u32(cell >> 32)}; }

constexpr u32 trailer_words(bool has_instances, bool has_clock) {
  return has_instances + 2 * has_clock;
}

// The most cells that a request can have, if up to `inline_bytes` of payload go in a slot.
constexpr u32 request_cells_for(u32 inline_bytes, u32 trailer_words) {
  return (inline_bytes > 8 ? (inline_bytes + 3) / 4 : 2) + trailer_words;
}

// Where things are in a region. Offsets are in bytes from its start.
struct Geometry {
  u32 capacity, last_stamp;
  u32 request_cells, reply_cells;
  u32 slots, request_arena, request_arena_bytes;
  u32 reply_buffers, reply_buffer_count, reply_buffer_bytes;
  u32 emits, emit_capacity, emit_bytes;
  u32 bytes;

  constexpr u32 slot_cells() const { return request_cells + reply_cells; }
  // Twice a period, so that a stale stamp is gone laps before a reader can start to look for it.
  constexpr bool scrubs(u32 stamp) const { return stamp == last_stamp || stamp == last_stamp / 2; }
};

// The place of one message. All zeroes is the first.
struct Position {
  u64 sequence;
  u32 front_turn;  // Counts the front slots' uses, over one period of the stamp.
  u32 back_slot, back_lap;
  u32 is_back;

  constexpr u32 slot() const {
    return is_back ? kFrontSlots + back_slot : front_turn % kFrontSlots;
  }
  constexpr u32 stamp() const { return 1 + (is_back ? back_lap : front_turn / kFrontSlots); }
  // Steps past a request, which did or did not have kBacklog set.
  constexpr void advance(const Geometry& geometry, bool backlog) {
    ++sequence;
    if (!is_back) {
      if (++front_turn == kFrontSlots * geometry.last_stamp) front_turn = 0;
    } else if (++back_slot == geometry.capacity) {
      back_slot = 0;
      if (++back_lap == geometry.last_stamp) back_lap = 0;
    }
    is_back = backlog;
  }
};

constexpr u32 emit_stamp(u64 sequence, const Geometry& geometry) {
  return u32(sequence / geometry.emit_capacity % geometry.last_stamp) + 1;
}

constexpr u32 kMaxTimers = 32;

// A copy for the host of what a Timer of timers.h has counted.
struct TimerCounts {
  u64 runs, overruns, failed;
  u64 failure;  // The latest, as Tally::failure.
};

// The start of a region. Launches are numbered from 1; a launch's number is its generation.
struct Control {
  // Written by the host. The kernel reads the first two with every poll.
  alignas(128) u64 evict;   // Generations up to this one leave before their next message.
  u64 reply_buffers_freed;  // Replies taken out of reply buffers so far.
  u64 emits_read;           // Emitted values taken so far.

  // Written by the kernel. Every sender reads `parked`, so it has a line that rarely changes.
  alignas(128) u64 parked;
  alignas(128) u64 entered;  // The latest generation to have run `resume` and looked at the ring.
  u64 left;                  // The latest to have run `suspend` with no successor waiting.
  u64 unfinished;            // The latest generation to have left in the middle of a message.
  u64 dropped;               // Values that found their ring full, or were sent with no route.
  u64 clock;                 // The stamp of the latest message, if the kernel keeps a clock.
  u64 heartbeat;  // When it last showed that it could leave, with a message not finished.
  u64 batch;      // Of an unfinished batch, the messages handled and above those the failed ones.
  u64 longest_away;     // Between two leases, in nanoseconds.
  u64 timer_ran_at;     // When a timer's run last began or ended. It is odd while one is under way.
  u64 timer_failed_at;  // When a timer's handler last failed.
  alignas(128) TimerCounts timers[kMaxTimers];
};

// What one generation hands to the next, in device memory. Starts zeroed; only the kernel uses it.
struct ResumeState {
  Position next;
  u64 active_at;  // When the last message was handled, on the GPU's clock.
  u64 reply_buffers_taken;
  u64 emitted, emits_read, dropped;
  u64 clock;
  u32 last_cells;    // The size of the last request, as a guess at the next.
  u32 unfinished;    // Set if the next message's handler has begun and has given way.
  u32 source;        // Where that message is: see Inbox.
  u32 order, round;  // The grid's latest.
  u32 arrivals;      // The blocks that have finished the launch of a phase, or are a successor's.
  u64 relieved;      // The latest generation whose successor has all of its blocks resident.
  u64 released;      // The latest generation to have finished with the region and the state.
  u64 left_at, longest_away;
  u32 owed;  // See Inbox.
};

// Behind the resume state lie the saved scratch, the Wiring of links.h, the timers of timers.h
// and the grid's board, at these offsets from it.
constexpr u32 kSavedScratchAt = 256, kWiringAt = 4608, kTimersAt = 8192, kBoardAt = 12288;
constexpr u32 kBoardBytes = 256, kBoardBytesPerBlock = 144;

// A block takes a batch a tile at a time. This is a tile's room for requests, and as much again for
// replies, so the host sends larger messages one by one.
constexpr u32 kOrderedTileBytes = 2048, kSpreadTileBytes = 8192;

// A job's memory starts with one of these for each phase, of the latest message.
struct PhaseTime {
  u64 runs, nanoseconds;
};

// Room for the memory of any job, since a reload may bring another. job.cuh asserts that it is.
constexpr u32 kMaxPhases = 32, kMaxTotals = 32;
constexpr u32 kJobBytes = kMaxPhases * sizeof(PhaseTime) + 16 * (kMaxTotals + kMaxPhases + 2);
constexpr u32 kJobBytesPerBlock = 16 * kMaxTotals;

// Checked mode fails a message with a code that has the number of a line, or for a race of two.
constexpr int kFirstIndexCode = -0x7fffffff, kFirstRaceCode = kFirstIndexCode + (1 << 20);
constexpr u32 kMaxRaceLocations = 4096;
constexpr int race_code(u32 first, u32 second) {
  return kFirstRaceCode + int(first * kMaxRaceLocations + second);
}

// The kernel's one parameter.
struct Launch {
  u64 region;               // Mapped host memory.
  u64 resume_state, state;  // Device memory, like the two below.
  u64 request_staging;      // Room for the largest request.
  u64 reply_staging;        // Room for the largest reply; all zeroes between two messages.
  u64 generation;
  u64 lease_ns, idle_ns;  // kNever for no limit.
  u32 renewal;            // Set if this launch only carries on from the last: idle time runs on.
  Geometry geometry;
  u32 finish_only;    // Set if this launch is to finish the message in hand and start no other.
  u64 trace;          // Where to record what happens, as trace.h says, or zero.
  u32 timers;         // A bit for each that is running.
  bool is_successor;  // It overlaps the last launch, and must wait for `released`.
  bool hands_over;    // The next launch may be a successor.
  bool counts_away;   // The time since the last launch left is for `longest_away`.
  bool is_crowded;    // For the stream: other kernels may need to share its multiprocessors.
};

static_assert(sizeof(Control) == 1408 && sizeof(ResumeState) == 136 && sizeof(Launch) == 144);

}  // namespace wire
}  // namespace rk
