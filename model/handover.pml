/* Leases that overlap: a successor is placed from a second stream, and then takes over.
 *
 * Modelled. A kernel of two blocks, each of which is placed at any moment. The keeper renews its
 * lease up to RENEWALS times. A sender posts one message, whose handler may give way. The kernel may
 * park after any empty look. With ARRANGE, the room for successors goes and comes back. And with:
 *   UPDATE     a thread holds it between messages, queues a copy of new weights, and lets go
 *   PAUSE      a thread takes an urgent hold, and waits until it is gone and its streams are quiet
 *   TIMER      a thread holds it between messages, and starts a timer
 *   NEIGHBOUR  other code takes the driver, and keeps it until the GPU is idle
 *
 * Memory. A launch's stores to the state and to `left` become visible at any time up to its next
 * release, or its end.
 *
 * Checked. The properties named above `check`.
 *
 * Left out. The store buffers of the host and of `parked`, which are in residency.pml, and the
 * keeper's sleep, which is in that and holds.pml. Links, whose ends are part of the state here.
 * Faults and time.
 *
 * Switches that must each break it:
 *   NO_WAIT          take_over() does not wait for `released`
 *   NO_RELEASE       hand_over() stores `released` relaxed
 *   LEFT_LAST        hand_over() stores `released` before `left`
 *   NO_COUNT         any block of a successor stores `relieved`
 *   NO_COUNT_WAIT    take_over() does not wait for the count
 *   NO_STAYS_CHECK   Residency::advance makes a successor of any launch
 *   NO_OFFER_CHECK   it makes one behind a launch that was not told to hand over
 *   EARLY_EVICTION   it evicts a successor's predecessor
 *   NO_TIMER_CHECK   it leaves a kernel parked that has a timer
 *   NO_OWN_CLOCK     a kernel that hands over stays until it is relieved
 *   ONE_QUERY        Stream::query asks only the stream of the latest launch
 */

#ifndef RENEWALS
#define RENEWALS 2
#endif

/* Control. */
byte evict, entered, parked, left, unfinished;
bool request, reply;

/* ResumeState and the state. `version` counts the leases that have written them. */
byte arrivals, relieved, released, version, stored_version;
bool half_done, weights;

/* Residency. Each of its critical sections is one step. */
byte launched, to_evict, holds, urgent_holds, renewals = RENEWALS;
bool overlaps = true, offers, timers, turn, in_driver;

/* An entry of a stream. Generation 0 is a copy. */
typedef Launch { byte generation; bool is_successor, hands_over, finish_only, has_timers }
chan queue[2] = [3] of { byte, bool, bool, bool, bool };
Launch on[2];
byte blocks[2];      /* Of the launch at the head of each, that have not returned. */
byte placed[2];
bool started[4];     /* For each block of each stream. */
byte stored_left[2]; /* While it is in a buffer. */

/* Only for the checks. */
byte owner, owned, was_held;
bool is_quiet, is_gone, new_weights, is_done;

/* Spin prints the assertion that failed, so each is made through a variable with its name. */
hidden byte one_launch_owns_the_state, leases_come_in_order, successor_sees_the_state;
hidden byte left_only_grows, only_a_whole_successor_relieves, preloaded_weights_are_current;
hidden byte only_a_hold_evicts_the_relieved, nothing_is_served_while_gone, nothing_runs_while_quiet;
hidden byte no_copy_runs_beside_a_lease, launches_are_bounded, nobody_waits_for_ever;
hidden byte every_message_finishes, a_timer_keeps_it_resident;
#define check(property, condition) property = (condition); assert(property)

inline show_left(s) {
  if
  :: stored_left[s] ->
     check(left_only_grows, stored_left[s] > left);
     left = stored_left[s]; stored_left[s] = 0
  :: else
  fi
}

active proctype memory() {
end:
  do
  :: d_step { version != stored_version -> version = stored_version }
  :: d_step { stored_left[0] -> show_left(0) }
  :: d_step { stored_left[1] -> show_left(1) }
  od
}

/* ---- The host ---- */

#define gone (left == launched)
#define still (gone && (launched == 0 || unfinished < launched))
#define is_parked (parked == launched)
#define stays (!is_parked && !gone && evict != launched)
#define is_empty(s) (len(queue[s]) == 0 && blocks[s] == 0)
#ifdef ONE_QUERY
#define quiet is_empty(turn)
#else
#define quiet (is_empty(0) && is_empty(1))
#endif

#ifdef NO_TIMER_CHECK
#define has_work (request && !reply)
#else
#define has_work (request && !reply || timers)
#endif
#ifdef NO_STAYS_CHECK
#define overtakes_nothing true
#else
#define overtakes_nothing stays
#endif
#ifdef NO_OFFER_CHECK
#define is_offered true
#else
#define is_offered offers
#endif

#define may_advance (!urgent_holds && (!holds || gone && !still))
#define may_launch (may_advance && !in_driver && (is_parked || entered == launched))

inline launch() {
  is_successor = overtakes_nothing && is_offered && overlaps;
  offers = overlaps;
#ifndef EARLY_EVICTION
  to_evict = (is_successor -> to_evict : launched);
#else
  to_evict = launched;
#endif
  evict = (is_parked -> launched : evict);
  launched++;
  check(launches_are_bounded, launched < 16); /* Only an endless relaunch gets so far. */
  turn = turn ^ is_successor;
  queue[turn]!launched, is_successor, offers, holds > 0, timers;
  is_successor = false
}

/* The keeper, and whoever else calls Residency::advance. */
active proctype keeper() {
  bool is_successor;
end:
  do
  :: d_step { may_launch && (is_parked -> has_work : !stays) -> launch() }
  :: d_step { may_launch && stays && renewals -> renewals--; launch() }
  :: d_step { may_advance && evict < to_evict -> evict = to_evict }
  od
}

active proctype sender() {
  request = true
}

#ifdef ARRANGE
active proctype arranger() {
  overlaps = false;
  overlaps = true
}
#endif

inline hold(is_urgent) {
  d_step { holds++; urgent_holds = is_urgent; evict = launched; was_held = launched }
}

inline release() {
  d_step { holds--; urgent_holds = 0; is_gone = false; is_quiet = false }
}

active proctype other() {
#if defined(UPDATE)
  hold(false);
  if
  :: true; d_step { still -> new_weights = true; queue[turn]!0, 0, 0, 0, 0 }
  :: true /* It timed out. */
  fi;
  release();
#elif defined(PAUSE)
  hold(true);
  d_step { gone -> is_gone = true };
  d_step { quiet -> is_quiet = true; check(nothing_runs_while_quiet, !blocks[0] && !blocks[1]) };
  release();
#elif defined(TIMER)
  hold(false);
  d_step { still && quiet -> timers = true };
  release();
#elif defined(NEIGHBOUR)
  if :: timers = true :: true fi; /* A kernel with a timer leaves only by its clock. */
  in_driver = true;
  d_step { is_empty(0) && is_empty(1) -> in_driver = false };
#endif
  is_done = true
}

/* ---- The device ---- */

#define me on[s].generation
#define is_dismissed (evict >= me || relieved >= me)
#ifdef NO_OWN_CLOCK
#define lease_is_over (in_driver && !on[s].hands_over)
#else
/* It may be over at any time. Only these times are tried, so that there is an end to launches. */
#define lease_is_over (in_driver || launched > me)
#endif

/* Starts what is at the head of a stream. */
proctype scheduler(bool s) {
end:
  do
  :: d_step {
       blocks[s] == 0 && len(queue[s]) > 0;
       queue[s]?me, on[s].is_successor, on[s].hands_over, on[s].finish_only, on[s].has_timers;
       check(nothing_runs_while_quiet, !is_quiet);
       if
       :: me -> blocks[s] = 2; placed[s] = 0; started[2 * s] = true; started[2 * s + 1] = true
       :: else -> check(no_copy_runs_beside_a_lease, owner == 0); weights = true
       fi
     }
  od
}

inline place(block) {
  d_step { /* `preload`, and the first half of take_over(). */
    started[2 * s + block];
    started[2 * s + block] = false;
    placed[s]++;
    check(preloaded_weights_are_current, weights == new_weights);
    if
    :: on[s].is_successor ->
#ifndef NO_COUNT
       arrivals = (arrivals + 1) % 2;
#endif
       if
       :: arrivals == 0 -> check(only_a_whole_successor_relieves, placed[s] == 2); relieved = me - 1
       :: else
       fi
    :: else
    fi
  }
}

#ifdef NO_COUNT_WAIT
#define is_counted true
#else
#define is_counted (relieved + 1 >= me)
#endif
#ifdef NO_WAIT
#define is_released true
#else
#define is_released (released + 1 >= me)
#endif

proctype follower(bool s) {
end:
  do
  :: place(1);
end_following:
     atomic { blocks[s] == 1 -> blocks[s] = 0; me = 0 } /* It goes when the leader has. */
  od
}

inline store_left() {
  d_step {
    if
    :: !on[s].hands_over || relieved != me -> version = stored_version; stored_left[s] = me
    :: else
    fi
  }
}

inline store_released() {
  d_step {
    if
    :: on[s].hands_over ->
#ifndef NO_RELEASE
       version = stored_version; show_left(s);
#endif
       released = me
    :: else
    fi
  }
}

proctype leader(bool s) {
  bool parking;
end:
  do
  :: place(0);
     d_step { /* The second half of take_over(), and `resume`. */
       !on[s].is_successor || is_counted && is_released;
       check(one_launch_owns_the_state, owner == 0);
       check(leases_come_in_order, owned + 1 == me);
       check(successor_sees_the_state, version == owned);
       check(nothing_is_served_while_gone, !is_gone);
       owner = me; owned = me; stored_version = me
     };
end_polling:
     do /* lead() */
     :: d_step {
          is_dismissed;
          check(only_a_hold_evicts_the_relieved,
                relieved >= me || was_held >= me || !on[1 - s].is_successor || on[1 - s].generation != me + 1);
          parked = (parking -> 0 : parked)
        };
        break
     :: d_step {
          !is_dismissed && request && !reply;
          half_done = true; entered = me; parked = (parking -> 0 : parked); parking = false
        };
        if
        :: is_dismissed || lease_is_over -> break /* It gives way. */
        :: d_step { half_done = false; reply = true };
           if :: on[s].finish_only -> break :: else fi
        fi
     :: !is_dismissed && !(request && !reply) && parking -> break
     :: d_step { !is_dismissed && !(request && !reply) && !parking && !on[s].has_timers -> parked = me; parking = true }
     :: d_step { !is_dismissed && !parking && entered != me -> entered = me }
     :: !parking && entered == me && lease_is_over -> break
     od;
     atomic { /* `suspend`, and sign_off() once the follower has reported. */
       placed[s] == 2;
       parking = false; entered = me; owner = 0;
       unfinished = (half_done -> me : unfinished)
     };
#ifdef LEFT_LAST
     store_released(); store_left();
#else
     store_left(); store_released();
#endif
     d_step { version = stored_version; show_left(s); blocks[s] = 1 }
  od
}

init {
  atomic {
    run scheduler(0); run leader(0); run follower(0);
    run scheduler(1); run leader(1); run follower(1)
  };
  atomic { /* When nothing else can run. */
    timeout;
    check(nobody_waits_for_ever, is_done && (gone || entered == launched));
    check(every_message_finishes, reply);
    check(a_timer_keeps_it_resident, !timers || owner && owner == launched)
  }
}
