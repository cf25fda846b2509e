/* The ring of requests and replies: cells, stamps, front and back slots, wrap and scrub.
 *
 * Modelled. The host sends requests of one or two cells without end, and takes replies of one or
 * two cells whenever it likes. Its stores pass through a queue (TSO). The kernel's stores become
 * visible in any order, and the loads of one look happen in any order and at any time. A look is
 * narrow or wide, and a second cell may also be read as a Tail is: unchecked, after the first.
 *
 * Checked. Requests and replies arrive once, in order, whole and fresh; no slot is used by two
 * messages at a time; neither side waits for ever.
 *
 * Left out. Arenas, reply buffers, emits, failures and tickets. Host threads, which Ring's mutex makes one.
 * Launching, parking and ending, which are in residency.pml: here the kernel never leaves, and the
 * next generation would carry on from the same Position.
 *
 * Switches that must each break it:
 *   NO_SCRUB          Ring::settle never zeroes a slot
 *   ONE_SCRUB         it does so once a period, not twice
 *   FIRST_CELL_FIRST  Ring::write_request does not keep the first cell until last
 *   NO_REPLY_STAMPS   Ring::take_reply checks the stamp of the first cell only
 */

#ifndef CAPACITY
#define CAPACITY 2
#endif
#ifndef LAST_STAMP
#define LAST_STAMP 3
#endif
#define FRONT_SLOTS 2
#define WINDOW_SLOTS 2
#define SLOT_CELLS 4
#define ALL_CELLS ((FRONT_SLOTS + CAPACITY) * SLOT_CELLS)

/* A cell. Its data names its message: 1 for the oldest unfinished one, 2 for the next, and 0 for any
 * that has finished. Sequences count from the oldest too, which keeps an endless run finite. */
#define make_cell(data, words, backlog, stamp) ((data) | ((words) - 1) << 3 | (backlog) << 4 | (stamp) << 5)
#define data_of(cell) ((cell) & 7)
#define header_of(cell) ((cell) & 248)
#define words_of(cell) (((cell) >> 3 & 1) + 1)
#define has_backlog(cell) ((cell) >> 4 & 1)
#define stamp_of(cell) ((cell) >> 5)

typedef Position { byte sequence, front_turn, back_slot, back_lap; bool is_back }
#define slot(p) (p.is_back -> FRONT_SLOTS + p.back_slot : p.front_turn % FRONT_SLOTS)
#define stamp(p) (1 + (p.is_back -> p.back_lap : p.front_turn / FRONT_SLOTS))
#define payload(p) (1 + p.sequence)
#define request_cells(p) (slot(p) * SLOT_CELLS)
#define reply_cells(p) (request_cells(p) + 2)

#if defined(NO_SCRUB)
#define scrubs(s) false
#elif defined(ONE_SCRUB)
#define scrubs(s) (s == LAST_STAMP)
#else
#define scrubs(s) (s == LAST_STAMP || s == LAST_STAMP / 2)
#endif

byte region[ALL_CELLS];
chan host_stores = [CAPACITY * SLOT_CELLS + 2] of { byte, byte }; /* Where, and what. */
byte kernel_stores[ALL_CELLS];                                    /* Zero for none. */
byte window[2 * WINDOW_SLOTS];
Position head, tail, next;
hidden byte k, at, value;

/* Spin prints the assertion that failed, so each is made through a variable with its name. */
hidden byte request_is_the_next, reply_is_the_oldest, slot_is_free;
#define check(property, condition) property = (condition); assert(property)

inline advance(p, backlog) {
  p.sequence = p.sequence + 1;
  if
  :: !p.is_back -> p.front_turn = (p.front_turn + 1) % (FRONT_SLOTS * LAST_STAMP)
  :: else ->
     p.back_slot = (p.back_slot + 1) % CAPACITY;
     p.back_lap = (p.back_lap + (p.back_slot == 0)) % LAST_STAMP
  fi;
  p.is_back = backlog
}

/* ---- The host ---- */

#define has_unfinished (head.sequence != tail.sequence)
#define has_room (head.sequence - tail.sequence < CAPACITY)

inline send(words) {
  check(slot_is_free, data_of(region[request_cells(head)]) == 0);
  claims = claims | has_unfinished << head.sequence;
  value = make_cell(payload(head), words, has_unfinished, stamp(head));
#ifdef FIRST_CELL_FIRST
  host_stores ! request_cells(head), value;
#endif
  if
  :: words == 2 -> host_stores ! request_cells(head) + 1, value
  :: else
  fi;
#ifndef FIRST_CELL_FIRST
  host_stores ! request_cells(head), value;
#endif
  advance(head, has_backlog(value))
}

/* No part of the protocol: counts everything from the new oldest message. */
#define renumber_cell(cell) cell = cell - (data_of(cell) > 0)
inline renumber() {
  for (k : 0 .. ALL_CELLS - 1) { renumber_cell(region[k]); renumber_cell(kernel_stores[k]) }
  for (k : 0 .. 2 * WINDOW_SLOTS - 1) { renumber_cell(window[k]) }
  claims = claims >> 1;
  head.sequence--; tail.sequence--; next.sequence--
}

inline settle() {
  for (k : 0 .. SLOT_CELLS - 1) {
    at = request_cells(tail) + k;
    if
    :: scrubs(stamp(tail)) && region[at] -> host_stores ! at, 0
    :: else
    fi
  }
  advance(tail, claims & 1);
  words_read = 0;
  renumber()
}

#define reply_cell region[reply_cells(tail) + words_read]
#define first_has_arrived (stamp_of(region[reply_cells(tail)]) == stamp(tail))
#ifdef NO_REPLY_STAMPS
#define cell_has_arrived first_has_arrived
#else
#define cell_has_arrived (first_has_arrived && header_of(reply_cell) == header_of(region[reply_cells(tail)]))
#endif

active proctype host() {
  byte claims; /* A bit for each unfinished request: whether it had kBacklog set. */
  byte words_read;
  do
  :: atomic { has_room -> if :: d_step { send(1) } :: d_step { send(2) } fi };
     /* The fence in Channel::send. After it no load of a reply can hit a buffered scrub. */
     empty(host_stores)
  :: has_unfinished ->
     /* Ring::take_reply, one cell at a time. It waits, so that a lost message is a deadlock. */
     d_step {
       cell_has_arrived;
       check(reply_is_the_oldest, data_of(reply_cell) == payload(tail));
       words_read++;
       if
       :: words_read == words_of(region[reply_cells(tail)]) -> settle()
       :: else
       fi
     }
  od
}

/* ---- The kernel ---- */

/* A load that finds the wrong stamp has no effect, so the window has only those that found the
 * right one. They are kept from one look to the next, which allows more than the real kernel does. */
#define polled(row, cell) region[request_cells(next) + (row) * SLOT_CELLS + cell]
#define may_load(row, cell) (!window[2 * (row) + cell] && stamp_of(polled(row, cell)) == stamp(next))
#define load(row, cell) window[2 * (row) + cell] = polled(row, cell)
#define is_whole(row) (window[2 * row] && (words_of(window[2 * row]) == 1 || window[2 * row + 1]))
#define is_wide (next.is_back && next.back_slot + 1 < CAPACITY)

inline handle(row, reply_words) {
  check(request_is_the_next, data_of(window[2 * row]) == payload(next) &&
        (words_of(window[2 * row]) == 1 || window[2 * row + 1] == window[2 * row]));
  for (k : 0 .. reply_words - 1) {
    kernel_stores[reply_cells(next) + k] = make_cell(payload(next), reply_words, 0, stamp(next))
  }
  advance(next, has_backlog(window[2 * row]))
}

inline handle_with_any_reply(row) {
  if :: d_step { handle(row, 1) } :: d_step { handle(row, 2) } fi
}

active proctype kernel() {
  do
  :: d_step { may_load(0, 0) -> load(0, 0) }
  :: d_step { may_load(0, 1) -> load(0, 1) }
  :: d_step { is_wide && may_load(1, 0) -> load(1, 0) }
  :: d_step { is_wide && may_load(1, 1) -> load(1, 1) }
  :: d_step { /* Tail::complete */
       window[0] && !is_whole(0) -> load(0, 1);
       check(request_is_the_next, window[1] == window[0])
     }
  :: atomic {
       is_whole(0) -> handle_with_any_reply(0);
       if
       :: has_backlog(window[0]) && is_whole(1) -> handle_with_any_reply(1)
       :: true /* The look was narrow, or the window is old. */
       fi;
       d_step { for (k : 0 .. 2 * WINDOW_SLOTS - 1) { window[k] = 0 }; skip }
     }
  od
}

/* ---- Stores become visible ---- */

#define flush(cell) d_step { kernel_stores[cell] -> region[cell] = kernel_stores[cell]; kernel_stores[cell] = 0 }
#define flush_reply(s) flush(s * SLOT_CELLS + 2) :: flush(s * SLOT_CELLS + 3)

active proctype memory() {
end:
  do
  :: d_step { host_stores ? at, value; region[at] = value }
  :: flush_reply(0)
  :: flush_reply(1)
  :: flush_reply(2)
#if CAPACITY > 1
  :: flush_reply(3)
#endif
#if CAPACITY > 2
  :: flush_reply(4)
#endif
#if CAPACITY > 3
#error "add a flush_reply for each further slot"
#endif
  od
}
