import pytest
from helpers import ROOT


@pytest.fixture
def soak(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import soak

    return soak


def test_the_soak_notices_a_message_handled_twice(launch, soak):
    kernel = launch(soak.actor, lease=0.001, idle=0.0005, threads=64)
    soak.send_and_check(kernel, sender=1, batches=3, batch=500)
    kernel.call("short", [2])
    with pytest.raises(AssertionError, match="wrong reply"):
        soak.send_and_check(kernel, sender=2, batches=1, batch=10)
