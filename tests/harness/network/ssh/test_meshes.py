"""Named hosts on real machines, two of which share a LAN."""

import pytest

from laglab.errors import InputError, RunError
from laglab.harness import open_run, run_study

pytestmark = pytest.mark.slow
STUDY = """
[design]
repeats = 1
[audit]
tolerance = "10ms"
cpu_wait = "100%"
[workload]
kind = "command"
outcomes.time_s = { time = true }
[workload.hosts.two]
run = ["sh", "-c", "ping -c3 -i0.2 {a} && ping -c3 -i0.2 {b}"]
[workload.hosts.a]
serve = ["sleep", "100"]
[workload.hosts.b]
serve = ["sleep", "100"]
[link]
rtt = "40ms"
[path.far]
between = ["two", "b"]
rtt = "100ms"
"""


def run(lab, folder, text=STUDY):
    (folder / "study.toml").write_text(text)
    inventory = lab.inventory(folder, lab.server, lab.client1, lab.client2)
    run_study(folder / "study.toml", out=folder / "run", testbed=inventory)
    return open_run(folder / "run")


@pytest.mark.parametrize("access", ["", '[access.two]\nup.delay = "30ms"\n'])
def test_every_pair_crosses_its_own_path(lab, tmp_path, access):
    with lab.routed("client1", "client2"):
        before = lab.state()
        done = run(lab, tmp_path, STUDY + access)
        assert lab.state() == before
    assert list(done.trials["faithful"]) == [True], done.trials["reason"][0]
    assert list(done.trials["station"]) == ["two"]
    expected = {(rule, way): ms for rule, ms in (("two<->a", 20), ("two<->b", 50)) for way in ("up", "down")}
    if access:
        expected |= {("access.two", "up"): 30, ("access.two", "down"): 0}
    queues = done.attempts[-1].audit
    assert {(queue.rule, queue.direction): queue.median_ms for queue in queues} == pytest.approx(expected, abs=10)
    assert {queue.received for queue in queues if "<->" in queue.rule} == {3}


def test_the_preflight_names_a_pair_that_misses_the_router(lab, tmp_path):
    with pytest.raises(RunError, match=r"two \(the client two\) to b \(the client one\).*send_redirects"):
        run(lab, tmp_path)
    with lab.routed("client2"), pytest.raises(RunError) as refusal:
        run(lab, tmp_path)
    lab.forget_neighbours()
    _, only = str(refusal.value).splitlines()
    assert "from b (the client one) to two (the client two) do not cross" in only


def test_a_host_with_no_machine_is_refused(lab, tmp_path):
    with pytest.raises(InputError, match=r"4 hosts.* has 3"):
        run(lab, tmp_path, STUDY + '[workload.hosts.c]\nserve = ["sleep", "100"]\n')
