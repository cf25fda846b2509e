/* A handler that gives way, against urgent holds and holds between two messages.
 *
 * Modelled. A kernel has MESSAGES messages. Its handler gives way when it is evicted, and up to
 * LEASES times in all a lease runs out or is renewed. One thread takes a hold between messages and
 * waits for Residency::still; another takes an urgent hold and waits for Residency::gone. Either may
 * also give up. The keeper sleeps for ever once Residency::watch lets it, unless it is poked.
 *
 * Memory. `unfinished` becomes visible at any time up to the release of `left`. Each load of a holder's
 * Residency::still is a step of its own, and so is each decrement in Residency::release.
 *
 * Checked. The properties named above `check`.
 *
 * Left out. Parking, `entered` and the store buffers of the host, which are in residency.pml: here
 * a kernel with no messages stays until it is evicted. What a half-done message keeps in the saved scratch,
 * one launch a phase, further holders, termination and time.
 *
 * Switches that must each break it:
 *   NO_UNFINISHED_CHECK  Residency::still is Residency::gone
 *   EXACT_GENERATION     Residency::left_unfinished overlooks a later generation
 *   NO_LEFT_RELEASE      hand_over() stores `left` relaxed
 *   NO_FINISHING_LAUNCH  Residency::advance launches nothing during any hold
 *   NO_FINISH_ONLY       lead() stays after the message that it was launched to finish
 *   NO_WATCH             Residency::watch lets the keeper sleep on a half-done message
 *   NO_URGENT_CHECK      Residency::advance treats an urgent hold like any other
 */

#ifndef MESSAGES
#define MESSAGES 2
#endif
#ifndef LEASES
#define LEASES 2
#endif

/* Control. `stored_unfinished` differs from `unfinished` while its store is in a buffer. */
byte evict, left, unfinished, stored_unfinished;

/* Residency, and its stream. Each of Residency's critical sections is one step. */
byte launched = 1, started, holds, urgent_holds;
bool finish_only; /* Of the latest launch. */

bool half_done; /* ResumeState::unfinished */
byte messages = MESSAGES, leases = LEASES;
bool visit_planned = true;
bool is_still, is_paused; /* A holder's wait is over, and it has not let go yet. */
byte holders_done;

/* Spin prints the assertion that failed, so each is made through a variable with its name. */
hidden byte holder_sees_no_half_done_message, nothing_runs_while_stopped, launches_are_bounded;
hidden byte nobody_waits_for_ever, every_message_finishes;
#define check(property, condition) property = (condition); assert(property)

active proctype memory() {
end:
  do
  :: d_step { unfinished != stored_unfinished -> unfinished = stored_unfinished }
  od
}

/* ---- The host ---- */

#define gone (left == launched)
#ifdef EXACT_GENERATION
#define left_unfinished(generation) (unfinished == generation)
#else
#define left_unfinished(generation) (unfinished >= generation)
#endif
#ifdef NO_UNFINISHED_CHECK
#define left_whole(generation) true
#else
#define left_whole(generation) (!left_unfinished(generation))
#endif
#define still (gone && left_whole(launched))

#if defined(NO_FINISHING_LAUNCH)
#define may_launch (!urgent_holds && !holds)
#elif defined(NO_URGENT_CHECK)
#define may_launch (!holds || gone && left_unfinished(launched))
#else
#define may_launch (!urgent_holds && (!holds || gone && left_unfinished(launched)))
#endif
#define must_launch (may_launch && started == launched && (gone || evict == launched))

inline launch() {
  launched++;
  finish_only = holds > 0;
  check(launches_are_bounded, launched < 32) /* Only an endless relaunch gets so far. */
}

inline hold(is_urgent) {
  d_step { holds++; urgent_holds = urgent_holds + is_urgent; evict = launched }
}

inline release(is_urgent) {
  holds--;
  urgent_holds = urgent_holds - is_urgent;
  d_step { if :: must_launch -> launch() :: else fi };
  d_step { visit_planned = true; holders_done++ }
}

active proctype holder() {
  byte latest;
  hold(false);
  visit_planned = visit_planned || !still;
  if
  :: true ->
     do /* Residency::still. A look that fails is put off until the next could end otherwise. */
     :: latest = launched;
        if
        :: left == latest ->
           if
           :: left_whole(latest) -> break
           :: else -> launched != latest
           fi
        :: launched != latest
        fi
     od;
     atomic {
       latest = 0; is_still = true;
       check(holder_sees_no_half_done_message, !half_done);
       check(nothing_runs_while_stopped, gone)
     };
     is_still = false
  :: true /* It timed out. */
  fi;
  release(false)
}

active proctype pauser() {
  if
  :: hold(true);
     if
     :: true; d_step { gone -> is_paused = true }; is_paused = false
     :: true /* It timed out. */
     fi;
     release(true)
  :: holders_done++ /* Its release would hide a keeper that fell asleep too soon. */
  fi
}

#ifdef NO_WATCH
#define may_sleep (gone && holds)
#else
#define may_sleep (gone && holds && (urgent_holds || still))
#endif

/* Visits that could do nothing are left out, so that a keeper with nothing to do comes to rest. */
active proctype keeper() {
end:
  do
  :: d_step { visit_planned && must_launch -> launch() }
  :: d_step { visit_planned && leases && !holds && !urgent_holds && started == launched -> leases--; launch() }
  :: d_step { visit_planned && may_launch && evict + 1 < launched -> evict = launched - 1 }
  :: d_step { visit_planned && may_sleep -> visit_planned = false } /* Residency::watch */
  od
}

/* ---- The device ---- */

#define is_evicted (evict >= started)

active proctype stream() {
  bool only_finishes;
end:
  do
  :: d_step { /* serve() */
       started < launched;
       started++;
#ifndef NO_FINISH_ONLY
       only_finishes = finish_only;
#endif
       check(nothing_runs_while_stopped, !is_still && !is_paused)
     };
end_polling:
     do /* lead() */
     :: is_evicted -> break
     :: d_step { leases && !half_done -> leases-- }; break
     :: messages -> /* Even if it is evicted: a look in the inbox comes before the orders. */
        half_done = true;
        if
        :: is_evicted -> break
        :: d_step { leases -> leases-- }; break
        :: d_step { half_done = false; messages-- };
           if :: only_finishes -> break :: else fi
        fi
     od;
     /* sign_off */
     atomic { stored_unfinished = (half_done -> started : stored_unfinished); only_finishes = false };
     d_step {
#ifndef NO_LEFT_RELEASE
       unfinished == stored_unfinished;
#endif
       left = started
     }
  od
}

/* Runs when nothing else can. */
active proctype judge() {
  atomic {
    timeout;
    check(nobody_waits_for_ever, holders_done == 2);
    check(every_message_finishes, messages == 0)
  }
}
