/* Messages between kernels: one link, its room, its tally, and the keeper that wakes both ends.
 *
 * Modelled. The host posts REQUESTS requests to the sender, whose handler sends up to NEED
 * messages for each, through a link of DEPTH slots. A message is a row of two stamped cells and, if
 * it is long, a plain tail. Either kernel may lose its lease after any look or message, and park
 * after any look that gave it nothing to do. The keeper visits the two in either order, and sleeps
 * for ever after a round in which no visit asked for another and nobody poked it.
 *
 * All of that at once is too large to search for more than a message or two. With EAGER there is no
 * host and no keeper: the requests are all there, and a kernel that leaves may always come back.
 * With ONE_CELL a message is its first cell alone.
 *
 * Memory. A kernel's stores become visible in any order, short of a fence or a release. The load of
 * a tail happens at any time between the acquire of its row and the receiver's next fence.
 *
 * Checked. The properties named above `check`. A keeper that keeps relaunching a stuck kernel never
 * comes to rest, so with LIVENESS the claim at the end is checked too, under weak fairness.
 *
 * Left out. Generations, holds and the handshake of parking, which are in residency.pml: here the
 * last look and `parked` are one step. The host's ring, further links, cycles, rewiring, failures,
 * handlers that give way, and stamps that wrap. Time: a planned round happens, but at any moment,
 * and the keeper does not linger after a launch, which would hide a lost wake-up.
 *
 * Switches that must each break it:
 *   NO_ROW_FENCE        in Outbox::deliver
 *   WORK_BEFORE_GONE    Channel::tend does not look at a sender before its work
 *   NO_ROW_STAMPS       Inbox::look checks the stamp of the first cell only
 *   NO_ROOM_CHECK       LinkPoller::admits admits everything
 *   NO_TAKEN_FENCE      in Inbox::publish
 *   NO_LAST_PUBLISH     lead() leaves without publishing
 *   COUNT_FIRST         Channel::survey reads the tally before the sender's residency
 *   NO_EXTRA_ROUND      Channel::tend plans no round for having launched a sender
 *   NO_POKE             Channel::advance does not call Keeper::visit_within
 *   NO_TAKEN_LOAD       the sender never loads `taken` (with LIVENESS)
 */

#ifndef DEPTH
#define DEPTH 2
#endif
#ifndef NEED
#define NEED 1
#endif
#ifndef REQUESTS
#define REQUESTS 3
#endif
#if DEPTH > 2
#error "add a flush_slot for each further slot"
#endif

/* A cell's data and its stamp are one word, so the stamp stands for both. A tail holds the stamp of
 * its message as data, for the checks alone. */
#define make_cell(stamp, is_long) ((stamp) << 1 | (is_long))
#define stamp_of(cell) ((cell) >> 1)
#define has_tail(cell) ((cell) & 1)

/* Each word has one writer, who sees `stored`; everybody else sees `visible`. Where the two differ,
 * a store is in a buffer. */
typedef Words {
  byte first[DEPTH], second[DEPTH], tail[DEPTH], tally_sent; /* The sender's. */
  byte taken, tally_taken                                    /* The receiver's. */
}
Words stored, visible;
#define sent stored.tally_sent /* Outbox::sent_ is always the same. */
byte loading[DEPTH]; /* The stamp of a message whose tail is yet to be loaded, or zero. */

#define SENDER 0
#define RECEIVER 1
/* `parked` is that of the latest generation. */
typedef Residency { bool queued, running, parked = true }
Residency kernel[2];

#ifdef EAGER
#define requests REQUESTS
#else
byte requests;
#endif
byte replies, handled;
bool round_planned;

/* Spin prints the assertion that failed, so each is made through a variable with its name. */
hidden byte message_is_the_next, message_is_whole, no_message_is_overwritten;
hidden byte no_message_is_stranded, no_request_is_stranded;
#define check(property, condition) property = (condition); assert(property)

#define is_drained(word) (visible.word == stored.word)
#define slot_is_drained(s) (is_drained(first[s]) && is_drained(second[s]) && is_drained(tail[s]))
#define sender_is_drained (slot_is_drained(0) && slot_is_drained(DEPTH - 1) && is_drained(tally_sent))
#define receiver_is_drained (!loading[0] && !loading[DEPTH - 1] && is_drained(taken) && is_drained(tally_taken))

#define flush(word) d_step { !is_drained(word) -> visible.word = stored.word }
#define load_tail(s) d_step { loading[s] -> check(message_is_whole, visible.tail[s] == loading[s]); loading[s] = 0 }
#define flush_slot(s) flush(first[s]) :: flush(second[s]) :: flush(tail[s]) :: load_tail(s)

active proctype memory() {
end:
  do
  :: flush_slot(0)
#if DEPTH > 1
  :: flush_slot(1)
#endif
  :: flush(tally_sent)
  :: flush(taken)
  :: flush(tally_taken)
  od
}

/* ---- The host ---- */

#ifndef EAGER

#define gone(k) (!kernel[k].queued && !kernel[k].running)
#define must_launch(k, has_work) (kernel[k].parked -> has_work : gone(k))

inline launch(k) {
  kernel[k].queued = true;
  kernel[k].parked = false
}

active proctype host() {
end:
  do
  :: d_step { requests < REQUESTS && !kernel[SENDER].parked -> requests++ }
  :: d_step { requests < REQUESTS && kernel[SENDER].parked -> requests++ };
     if /* Channel::advance. The keeper may have got there first. */
     :: d_step { must_launch(SENDER, true) -> launch(SENDER) };
#ifndef NO_POKE
        round_planned = true
#endif
     :: !must_launch(SENDER, true)
     fi
  od
}

/* The rest of Channel::tend. Residency::watch returns kNever only for a kernel that has parked and
 * left, and had no work. */
inline advance_and_watch(k) {
  d_step {
    if
    :: must_launch(k, has_work) ->
       launch(k);
#ifndef NO_EXTRA_ROUND
       round_planned = round_planned || k == SENDER
#endif
    :: else
    fi
  };
  d_step {
    round_planned = round_planned || has_work || !gone(k) || !kernel[k].parked;
    has_work = false
  }
}

/* Only a round's start clears `round_planned`, so a visit may set it as soon as it knows. */
#define survey_sender round_planned = round_planned || !gone(SENDER)

inline tend_sender() {
#ifndef WORK_BEFORE_GONE
  survey_sender;
#endif
  has_work = replies < requests;
  advance_and_watch(SENDER)
}

inline tend_receiver() {
#ifndef COUNT_FIRST
  survey_sender;
#endif
  taken = visible.tally_taken;
  d_step { has_work = visible.tally_sent > taken; taken = 0 };
#ifdef COUNT_FIRST
  survey_sender;
#endif
  advance_and_watch(RECEIVER)
}

active proctype keeper() {
  bool has_work;
  byte taken;
end:
  do
  :: d_step { round_planned -> round_planned = false }; tend_sender(); tend_receiver()
  :: d_step { round_planned -> round_planned = false }; tend_receiver(); tend_sender()
  od
}

#ifndef LIVENESS
/* Only another request could end this state, and there may be none. */
#define is_at_rest (host@end && keeper@end && !round_planned && gone(SENDER) && gone(RECEIVER))

active proctype judge() {
end:
  atomic {
    is_at_rest && (handled != sent || replies != requests);
    check(no_message_is_stranded, handled == sent);
    check(no_request_is_stranded, replies == requests)
  }
}
#endif

#endif

/* ---- The device ---- */

#ifdef EAGER
#define enter(k) true
#define park(k) skip
#else
#define enter(k) kernel[k].queued -> kernel[k].queued = false; kernel[k].running = true
#define park(k) kernel[k].parked = !kernel[k].queued
#endif

#define is_full (sent + NEED > taken + DEPTH)
#ifdef NO_ROOM_CHECK
#define may_take (replies < requests)
#else
#define may_take (replies < requests && !is_full)
#endif

inline write_row(is_long) {
  stored.first[sent % DEPTH] = make_cell(sent + 1, is_long);
#ifndef ONE_CELL
  stored.second[sent % DEPTH] = make_cell(sent + 1, is_long);
#endif
  sent++;
  count++
}

active proctype sender() {
  byte taken, count;
end:
  do
  :: d_step {
       enter(SENDER);
#ifndef NO_TAKEN_LOAD
       taken = visible.taken /* Outbox::open */
#endif
     };
     do /* Poller::wait */
     ::
#ifndef NO_TAKEN_LOAD
        taken = (is_full -> visible.taken : taken); /* Outbox::blocked_outlets */
#endif
        if
        :: may_take ->
           do /* Outbox::deliver */
           :: d_step { count < NEED -> write_row(false) }
#ifndef ONE_CELL
           :: d_step { count < NEED -> stored.tail[sent % DEPTH] = sent + 1 };
              d_step {
#ifndef NO_ROW_FENCE
                sender_is_drained;
#endif
                write_row(true)
              }
#endif
           :: atomic { count = 0; replies++; if :: goto leave :: break fi }
           od
        :: atomic { !may_take -> park(SENDER) }; break
        :: !may_take -> break
        :: !may_take
        fi
     od;
leave:
     atomic { sender_is_drained -> kernel[SENDER].running = false; taken = 0 } /* sign_off */
  od
}

#define first_cell visible.first[taken % DEPTH]
#ifdef ONE_CELL
#define second_cell first_cell
#else
#define second_cell visible.second[taken % DEPTH]
#endif
/* A cell keeps its stamp until its message is taken, so the loads of a look can be one step. A stamp
 * from a later lap would be waited on for ever; it is let through here, to fail a check at once. */
#ifdef NO_ROW_STAMPS
#define has_arrived (stamp_of(first_cell) > taken)
#else
#define has_arrived (stamp_of(first_cell) > taken && stamp_of(second_cell) > taken)
#endif
#ifdef NO_TAKEN_FENCE
#define may_publish true
#else
#define may_publish (stored.taken == taken || receiver_is_drained)
#endif

inline publish() {
  atomic { may_publish -> stored.taken = taken; stored.tally_taken = taken }
}

active proctype receiver() {
  byte taken;
end:
  do
  :: d_step { enter(RECEIVER); taken = visible.taken }; /* Inbox::open */
     do /* Poller::wait */
     :: atomic {
          has_arrived;
          check(no_message_is_overwritten, stamp_of(first_cell) == taken + 1 && stamp_of(second_cell) <= taken + 1);
          check(message_is_whole, second_cell == first_cell);
          check(message_is_the_next, stamp_of(first_cell) == handled + 1);
          loading[taken % DEPTH] = (has_tail(first_cell) -> taken + 1 : 0); /* Inbox::complete */
          handled++; taken++;
          if
          :: break
          :: true -> publish() /* It is the host's turn. */
          :: true
          fi
        }
     :: atomic { !has_arrived -> publish() };
        if
        :: park(RECEIVER); break
        :: break
        :: true
        fi
     od;
#ifndef NO_LAST_PUBLISH
     publish();
#endif
     atomic { receiver_is_drained -> kernel[RECEIVER].running = false; taken = 0 } /* sign_off */
  od
}

#ifdef LIVENESS
ltl everything_arrives { <> (replies == REQUESTS && handled == sent) }
#endif
