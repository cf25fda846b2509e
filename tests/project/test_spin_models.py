"""Checks the Promela models in model/ with Spin: whole, and with one safeguard taken out."""

import os
import re
import shutil
import subprocess

import pytest
from helpers import ROOT

MODELS = ROOT / "model"
MEMORY_MB = 2000
DEPTH = 2_000_000


@pytest.fixture
def verify(tmp_path):
    """Searches a model until its first error, and returns the verifier's report."""
    for tool in ("spin", "gcc"):
        if not shutil.which(tool):
            give_up = pytest.fail if "CI" in os.environ else pytest.skip
            give_up(f"needs {tool}, which is not on the PATH")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def verify(model, switches, optimize="-O1"):
        shutil.copy(MODELS / model, tmp_path)
        run("spin", *(f"-D{switch}" for switch in switches.split()), "-a", model)
        kind, cycles = ("-DNFAIR=3", ["-a", "-f"]) if "LIVENESS" in switches else ("-DSAFETY", [])
        run("gcc", optimize, "-w", kind, f"-DMEMLIM={MEMORY_MB}", "-o", "pan", "pan.c")
        return run("./pan", f"-m{DEPTH}", "-w23", "-n", *cycles)

    return verify


def assert_proven(report, searched_for="invalid end states"):
    print(report)
    assert "Full statespace search" in report
    assert re.search(rf"{searched_for}\s+\+", report)
    assert re.search(r"errors: 0$", report, re.MULTILINE)
    # The verifier reports no errors for a search that it had to cut short, too.
    assert not re.search("not completed|depth too small|MEMLIM|out of memory", report)


def assert_violates(report, name):
    assert re.search(rf"^pan:1: assertion violated ({name}) ", report, re.MULTILINE), report


@pytest.mark.parametrize("switches", ["CAPACITY=1 LAST_STAMP=7", "CAPACITY=2 LAST_STAMP=3"])
def test_messages_arrive_once_whole_and_in_order(verify, switches):
    assert_proven(verify("ring.pml", switches))


@pytest.mark.parametrize("switches", ["MESSAGES=2 LEASES=1", "MESSAGES=1 LEASES=2"])
def test_no_wake_up_is_lost_even_without_the_keepers_backstop(verify, switches):
    assert_proven(verify("residency.pml", switches))


@pytest.mark.parametrize("switches", ["BACKSTOP LEASES=0", "LEASES=1"])
def test_messages_outlast_a_hold(verify, switches):
    assert_proven(verify("residency.pml", f"DEACTIVATE MESSAGES=1 {switches}"))


@pytest.mark.parametrize(
    "switches",
    [
        "MESSAGES=2 LEASES=0",
        "MESSAGES=1 LEASES=1",
        "DRAIN MESSAGES=2 LEASES=0",
        "DRAIN MESSAGES=1 LEASES=0 DEACTIVATE BACKSTOP",
    ],
)
def test_terminating_answers_or_fails_every_message(verify, switches):
    assert_proven(verify("residency.pml", f"TERMINATE {switches}"))


@pytest.mark.parametrize(
    ("switches", "violated"),
    [
        ("NO_SCRUB", "request_is_the_next|reply_is_the_oldest"),
        ("ONE_SCRUB", "request_is_the_next"),
        ("FIRST_CELL_FIRST", "request_is_the_next"),
        ("NO_REPLY_STAMPS", "reply_is_the_oldest"),
    ],
)
def test_the_ring_breaks_without_a_safeguard(verify, switches, violated):
    assert_violates(verify("ring.pml", switches, optimize="-O0"), violated)


@pytest.mark.parametrize(
    ("switches", "violated"),
    [
        ("NO_SEND_FENCE", "no_wake_up_is_lost"),
        ("NO_PARKING_FENCE", "no_wake_up_is_lost"),
        ("NO_RELEASE_FENCE", "no_wake_up_is_lost"),
        ("NO_LAST_LOOK", "no_wake_up_is_lost"),
        ("NO_UNPARK DEACTIVATE", "no_wake_up_is_lost"),
        ("NO_LEFT_RELEASE TERMINATE", "handled_messages_are_answered"),
        ("NO_QUEUED_CHECK", "one_successor_at_most"),
        ("NO_HOLD_CHECK DEACTIVATE", "nothing_is_launched_while_held"),
    ],
)
def test_residency_breaks_without_a_safeguard(verify, switches, violated):
    report = verify("residency.pml", f"MESSAGES=1 LEASES=1 {switches}", optimize="-O0")
    assert_violates(report, violated)


WAKING = "ONE_CELL"


@pytest.mark.parametrize("switches", ["NEED=1 REQUESTS=5", "NEED=2 REQUESTS=3"])
def test_a_link_delivers_once_whole_and_in_order(verify, switches):
    assert_proven(verify("links.pml", f"EAGER DEPTH=2 {switches}"))


@pytest.mark.parametrize("switches", ["DEPTH=1 REQUESTS=3", "DEPTH=2 REQUESTS=2"])
def test_the_keeper_never_sleeps_on_a_link_that_has_work(verify, switches):
    assert_proven(verify("links.pml", f"{WAKING} {switches}"))


@pytest.mark.parametrize("switches", ["EAGER DEPTH=2 REQUESTS=3", f"{WAKING} DEPTH=1 REQUESTS=2"])
def test_a_full_link_never_deadlocks(verify, switches):
    assert_proven(verify("links.pml", f"LIVENESS {switches}"), "acceptance +cycles")


@pytest.mark.parametrize(
    ("switches", "violated"),
    [
        ("EAGER NO_ROW_FENCE", "message_is_whole"),
        ("EAGER NO_ROW_STAMPS", "message_is_whole"),
        ("EAGER NO_ROOM_CHECK", "no_message_is_overwritten|message_is_whole"),
        ("EAGER NO_TAKEN_FENCE", "message_is_whole"),
        ("EAGER NO_LAST_PUBLISH", "message_is_the_next"),
        (f"{WAKING} COUNT_FIRST", "no_message_is_stranded"),
        (f"{WAKING} NO_EXTRA_ROUND", "no_message_is_stranded"),
        (f"{WAKING} NO_POKE", "no_message_is_stranded"),
    ],
)
def test_a_link_breaks_without_a_safeguard(verify, switches, violated):
    report = verify("links.pml", f"DEPTH=1 REQUESTS=2 {switches}", optimize="-O0")
    assert_violates(report, violated)


def test_a_request_is_stranded_unless_the_keeper_reads_gone_before_work(verify):
    report = verify("links.pml", "WORK_BEFORE_GONE ONE_CELL DEPTH=1 REQUESTS=2", optimize="-O0")
    assert_violates(report, "no_request_is_stranded")


def test_a_link_deadlocks_if_its_sender_never_learns_of_room(verify):
    report = verify("links.pml", "LIVENESS EAGER NO_TAKEN_LOAD", optimize="-O0")
    assert re.search("^pan:1: acceptance cycle", report, re.MULTILINE), report


NOT_STILL = "holder_sees_no_half_done_message|nothing_runs_while_stopped"


def test_a_holder_sees_no_half_done_message_and_never_waits_for_ever(verify):
    assert_proven(verify("holds.pml", "MESSAGES=2 LEASES=2", optimize="-O0"))


@pytest.mark.parametrize(
    ("switches", "violated"),
    [
        ("NO_UNFINISHED_CHECK", NOT_STILL),
        ("EXACT_GENERATION", NOT_STILL),
        ("NO_LEFT_RELEASE", NOT_STILL),
        ("NO_FINISHING_LAUNCH", "nobody_waits_for_ever"),
        ("NO_FINISH_ONLY", "nobody_waits_for_ever"),
        ("NO_WATCH", "nobody_waits_for_ever"),
        ("NO_URGENT_CHECK", "nothing_runs_while_stopped"),
    ],
)
def test_holds_break_without_a_safeguard(verify, switches, violated):
    assert_violates(verify("holds.pml", switches, optimize="-O0"), violated)


@pytest.mark.parametrize("meanwhile", ["UPDATE", "PAUSE", "TIMER", "NEIGHBOUR"])
def test_one_launch_at_a_time_has_the_state_though_leases_overlap(verify, meanwhile):
    assert_proven(verify("handover.pml", f"ARRANGE {meanwhile}", optimize="-O0"))


@pytest.mark.parametrize(
    ("switches", "violated"),
    [
        ("NO_WAIT", "one_launch_owns_the_state"),
        ("NO_RELEASE", "successor_sees_the_state"),
        ("LEFT_LAST", "left_only_grows"),
        ("NO_COUNT", "only_a_whole_successor_relieves"),
        ("NO_COUNT_WAIT", "only_a_whole_successor_relieves"),
        ("NO_STAYS_CHECK UPDATE", "preloaded_weights_are_current"),
        ("NO_OFFER_CHECK ARRANGE", "nobody_waits_for_ever"),
        ("EARLY_EVICTION", "only_a_hold_evicts_the_relieved"),
        ("NO_TIMER_CHECK TIMER", "a_timer_keeps_it_resident"),
        ("NO_OWN_CLOCK NEIGHBOUR", "nobody_waits_for_ever"),
        ("ONE_QUERY PAUSE", "nothing_runs_while_quiet"),
    ],
)
def test_a_handover_breaks_without_a_safeguard(verify, switches, violated):
    assert_violates(verify("handover.pml", switches, optimize="-O0"), violated)
