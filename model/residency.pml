/* Who launches a kernel, and when it leaves: parking, waking, leases, holds and termination.
 *
 * Modelled. Four parties. A sender posts MESSAGES requests and wakes the kernel. The owner
 * activates it; with DEACTIVATE it then deactivates and activates it again, and with TERMINATE it
 * ends it, after draining if DRAIN is set too. The keeper renews leases, evicts late and sleeps.
 * The stream runs generations in order; each may park after any empty look. Up to LEASES times in
 * all, at any moment, a lease runs out or is due for renewal.
 *
 * Memory. The kernel's stores become visible in any order, short of a fence or a release. A host
 * thread's become visible in order, but after its later loads (TSO). Taking a mutex waits for them.
 * Unlocking one does not, and nor does `--holds_`: on x86 both are locked instructions, but C++
 * promises no such thing for the loads that follow them here.
 *
 * The real keeper also launches a parked kernel that has unfinished messages, which would hide a
 * lost wake-up. This one does so only with BACKSTOP; otherwise it sleeps once the kernel has parked
 * and left.
 *
 * Checked. The properties named above `check`, and that nobody waits for ever.
 *
 * Left out. Slots and cells, which are in ring.pml: here a request or a reply is one store. Leases
 * that overlap, which are in handover.pml: here each is launched in turn. A full
 * ring, reply buffers, emits, driver errors, copies, further blocks, a second sender or owner, and the
 * timeout of a drain. Time: a visit that the keeper has planned happens, but at any moment.
 *
 * Switches that must each break it:
 *   NO_SEND_FENCE     in Channel::send
 *   NO_PARKING_FENCE  in Poller::announce_parking
 *   NO_RELEASE_FENCE  in Channel::release
 *   NO_LAST_LOOK      Poller::wait leaves straight after announcing
 *   NO_UNPARK         a kernel that is evicted in its last look leaves `parked` set
 *   NO_LEFT_RELEASE   hand_over() stores `left` relaxed
 *   NO_QUEUED_CHECK   Residency::advance does not wait for `entered`
 *   NO_HOLD_CHECK     Residency::advance ignores the holds
 */

#ifndef MESSAGES
#define MESSAGES 2
#endif
#ifndef LEASES
#define LEASES 1
#endif

/* The words that are read without a mutex. Each has one writer at a time, who sees `stored`;
 * everybody else sees `visible`. Where the two differ, a store is in a buffer. */
typedef Words {
  byte requests, accepted;             /* The sender's, in this order. */
  byte evict;                          /* Under Residency's mutex. `stored.evict` is evicted_. */
  byte holds = 1;                      /* The owner's. A kernel is born held. */
  byte entered, parked, left, replies  /* The kernel's. */
}
Words stored, visible;

/* Ring. A message is finished by its reply, or failed by end(). */
byte finished, failed;
bool closed, ring_ended;

/* Residency, and its stream. */
byte launched, enqueued, started;
bool locked, ended;

bool visit_planned; /* By the keeper, or through Keeper::visit_within. */
byte leases = LEASES;
bool stopped;       /* The owner has a hold, and has seen the kernel gone. */

/* Spin prints the assertion that failed, so each is made through a variable with its name. */
hidden byte no_wake_up_is_lost, one_successor_at_most, launches_are_in_order, launches_are_bounded;
hidden byte nothing_runs_while_stopped, nothing_is_launched_while_held, every_message_finishes_once;
hidden byte handled_messages_are_answered, drain_fails_nothing, nobody_waits_for_ever;
#define check(property, condition) property = (condition); assert(property)

#define SENDER 0
#define OWNER 1
#define KEEPER 2
#define sender_is_drained (visible.accepted == stored.accepted)
#define owner_is_drained (visible.holds == stored.holds && visible.evict == stored.evict)
#define kernel_is_drained (visible.entered == stored.entered && visible.parked == stored.parked && visible.replies == stored.replies)
#define is_drained(who) (who == SENDER -> sender_is_drained : (who == OWNER -> owner_is_drained : true))

#define gone (visible.left == launched)
#define has_unfinished (finished < visible.accepted)

active proctype memory() {
end:
  do
  :: d_step { visible.requests < stored.requests -> visible.requests++ }
  :: d_step { visible.accepted < visible.requests -> visible.accepted++ }
  :: d_step { visible.evict != stored.evict -> visible.evict = stored.evict }
  :: d_step {
       visible.holds != stored.holds && visible.evict == stored.evict;
       visible.holds = stored.holds
     }
  :: d_step { visible.entered != stored.entered -> visible.entered = stored.entered }
  :: d_step { visible.parked != stored.parked -> visible.parked = stored.parked }
  :: d_step { visible.replies < stored.replies -> visible.replies++ }
  od
}

/* ---- Ring, Residency and Channel ---- */

/* A mutex comes free only when the stores made under it are visible. */
#define may_lock(who) (!locked && visible.evict == stored.evict && is_drained(who))
#define may_lock_ring(who) (sender_is_drained && is_drained(who))

#define take_replies finished = (ring_ended -> finished : visible.replies)

/* Ring::collect takes no lock unless there is a reply. */
inline collect(who) {
  if
  :: visible.replies <= finished
  :: d_step { visible.replies > finished && may_lock_ring(who) -> take_replies }
  fi
}

inline evict_up_to(generation) {
  stored.evict = (!ended && stored.evict < generation -> generation : stored.evict)
}

#ifdef NO_HOLD_CHECK
#define may_launch (!ended)
#else
#define may_launch (!ended && visible.holds == 0)
#endif
#ifdef NO_QUEUED_CHECK
#define is_queued false
#else
#define is_queued (!parked && visible.entered != launched)
#endif
#define must_launch (parked -> has_work : away || stored.evict == launched)

inline begin_advance() {
  locked = true;
  if
  :: stored.evict + 1 < launched -> evict_up_to(launched - 1) /* kStagingNs have passed. */
  :: true
  fi;
  away = gone
}

inline finish_advance(who) {
  parked = visible.parked == launched;
  if
  :: d_step { is_queued || !must_launch -> away = false; has_work = false; parked = false; locked = false }
  :: d_step {
       !is_queued && (must_launch || !parked && leases); /* The latter is `now >= renew_at_`. */
       leases = leases - !must_launch;
       launched++;
       generation = launched;
       check(nothing_is_launched_while_held, stored.holds == 0);
       check(one_successor_at_most, launched <= started + 1);
       check(launches_are_bounded, launched < 32); /* Only an endless relaunch gets so far. */
       away = false; has_work = false; locked = false
     };
     d_step { /* Stream::launch, outside the mutex. */
       check(launches_are_in_order, generation == enqueued + 1);
       enqueued++;
       generation = (parked -> generation : 0) /* Needed no further otherwise. */
     };
     d_step {
       may_lock(who);
       evict_up_to((parked -> generation - 1 : 0));
       generation = 0; parked = false
     };
     /* Channel::advance calls Keeper::visit_within. */
     if
     :: who != KEEPER -> visit_planned = true
     :: else
     fi
  fi
}

/* Residency::advance. It loads `left`, `parked` and `entered` one after the other. */
inline advance(who) {
  if
  :: d_step { may_lock(who) && !may_launch -> has_work = false }
  :: atomic { may_lock(who) && may_launch -> begin_advance() };
     finish_advance(who)
  fi
}

inline hold() {
  d_step {
    may_lock(OWNER);
    stored.holds++; visible.holds++;
    evict_up_to(launched)
  }
}

inline release(warm) {
  d_step { stopped = false; stored.holds-- };
#ifndef NO_RELEASE_FENCE
  owner_is_drained;
#endif
  collect(OWNER);
  has_work = warm || has_unfinished;
  advance(OWNER);
  visit_planned = true
}

/* ---- The host's threads ---- */

active proctype sender() {
  bool has_work, away, parked;
  byte generation;
  do
  :: d_step { /* Ring::send */
       stored.requests < MESSAGES && may_lock_ring(SENDER) && !closed;
       stored.requests++; stored.accepted++
     };
#ifndef NO_SEND_FENCE
     sender_is_drained;
#endif
     /* Residency::needs_waking. C++ leaves the order of its first two loads open. */
     if
     :: generation = visible.parked;
        d_step { has_work = generation == launched; generation = 0 }
     :: generation = launched;
        d_step { has_work = generation == visible.parked; generation = 0 }
     fi;
     if
     :: has_work && visible.holds == 0 -> advance(SENDER)
     :: d_step { !has_work || visible.holds -> has_work = false }
     fi
  :: stored.requests == MESSAGES || closed -> break
  :: stored.requests > 0 -> break /* So that every message is also tried as the last one. */
  od
}

bool owner_is_done;

active proctype owner() {
  bool has_work, away, parked, is_active, timed_out;
  byte generation;

  /* Lifecycle.activate, in persistent mode or in event mode. */
  if :: has_work = true :: true fi;
  release(has_work);
  is_active = true;

#ifdef DEACTIVATE
  hold();
  if
  :: true; d_step { gone -> stopped = true }
  :: true /* It timed out, or another thread activates the kernel first. */
  fi;
#ifdef TERMINATE
  is_active = false;
#else
  if :: has_work = true :: true fi;
  release(has_work);
#endif
#endif

#ifdef TERMINATE
  d_step { may_lock_ring(OWNER) -> closed = true };
#ifdef DRAIN
  if
  :: has_unfinished && !is_active -> release(false)
  :: else
  fi;
  d_step { visible.replies == stored.accepted -> take_replies };
#endif
  hold();
  if
  :: true; d_step { gone -> stopped = true }
  :: timed_out = true
  fi;
  /* Channel::end */
  hold();
  d_step { may_lock(OWNER) -> ended = true };
  d_step {
    may_lock_ring(OWNER);
    take_replies;
    ring_ended = true;
    failed = stored.accepted - finished;
    check(every_message_finishes_once, finished <= stored.replies && stored.replies <= stored.accepted);
    check(handled_messages_are_answered, timed_out || finished == stored.replies);
#ifdef DRAIN
    check(drain_fails_nothing, failed == 0);
#endif
    finished = stored.accepted
  };
  /* Lifecycle.vacate */
  d_step { gone -> stopped = true };
#endif
  owner_is_done = true
}

#define is_parked (visible.parked == launched)
#ifdef BACKSTOP
#define sees_work has_unfinished
#else
#define sees_work false
#endif
/* Visits that could do nothing are left out, so that a keeper with nothing to do comes to rest. */
#define visit_matters (may_launch && (stored.evict + 1 < launched || (is_parked -> sees_work : gone || stored.evict == launched || leases)))

active proctype keeper() {
  bool has_work, away, parked;
  byte generation;
end:
  do
#ifdef BACKSTOP
  :: atomic { /* Channel::tend */
       visit_planned && visit_matters && may_lock_ring(KEEPER);
       take_replies;
       has_work = has_unfinished
     };
     advance(KEEPER)
#else
  :: atomic { visit_planned && visit_matters && may_lock(KEEPER) -> begin_advance() };
     finish_advance(KEEPER)
#endif
  :: d_step { /* Residency::watch returns kNever. */
       visit_planned && may_lock(KEEPER) && gone && (visible.holds || is_parked && !sees_work);
       visit_planned = false
     }
  od
}

/* ---- The device ---- */

active proctype stream() {
  bool is_evicted, parking;
  byte count;
end:
  do
  :: d_step { /* serve() */
       started < enqueued && kernel_is_drained;
       started++;
       check(nothing_runs_while_stopped, !stopped)
     };
     do /* Poller::wait. `evict` only grows, so loading it first is the worst order. */
     :: is_evicted = visible.evict >= started;
        if
        :: is_evicted ->
#ifndef NO_UNPARK
           stored.parked = (parking -> 0 : stored.parked);
#endif
           break
        :: atomic {
             !is_evicted && visible.requests > stored.replies;
             /* A window has any number of the requests that are there. */
             count = 1;
             do :: stored.replies + count < visible.requests -> count++ :: break od
           };
           do
           :: d_step {
                count;
                check(nothing_runs_while_stopped, !stopped);
                stored.parked = (parking -> 0 : stored.parked); parking = false;
                stored.entered = started; /* With the line above, announce_staying. */
                stored.replies++; count--
              }
           :: count == 0 -> break
           od;
           if
           :: d_step { leases -> leases-- }; break
           :: true
           fi
        :: !is_evicted && visible.requests <= stored.replies && parking -> break
        :: !is_evicted && visible.requests <= stored.replies && !parking ->
           if
           :: d_step { /* announce_parking. Stores to one word keep their order. */
                visible.parked == stored.parked;
                stored.parked = started; parking = true
              };
#ifndef NO_PARKING_FENCE
              kernel_is_drained;
#endif
#ifdef NO_LAST_LOOK
              break
#endif
           :: d_step { leases -> leases-- }; break
           :: d_step { stored.entered != started -> stored.entered = started } /* announce_staying */
           :: stored.entered == started; /* Neither limit passes. */
end_polling:  visible.evict >= started || visible.requests > stored.replies
           fi
        fi
     od;
     stored.entered = started;
     atomic {
#ifndef NO_LEFT_RELEASE
       kernel_is_drained;
#endif
       check(nothing_runs_while_stopped, !stopped);
       stored.left = started; visible.left = started;
       is_evicted = false; parking = false
     }
  od
}

/* Runs when nothing else can. */
active proctype judge() {
  atomic {
    timeout;
    check(no_wake_up_is_lost, visible.holds || visible.replies == stored.accepted);
    check(nobody_waits_for_ever, owner_is_done)
  }
}
