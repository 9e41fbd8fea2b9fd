"""`doctor` on real test hosts, with limited links and a limited CPU."""

import json

import pytest

from .real_hosts import TOOL, need_torch

# The test hosts' limited link is rated at 10 Gbit/s, and they have a faster one.
OF_THE_TEST_HOSTS = ("link-below-rate", "faster-interface")


def named(out):
    findings = json.loads(out)["findings"]
    return {
        (found["id"], found["cause"], *found["hosts"]) for found in findings if found["id"] not in OF_THE_TEST_HOSTS
    }


def limit(hosts, slow=None):
    for number in range(len(hosts.names)):
        hosts.limit_the_cable(number, "120mbit" if number == slow else "200mbit")


@pytest.mark.timing
def test_a_link_at_60_percent_and_a_cpu_at_half_speed_among_eight_hosts(eight_hosts, stack):
    hosts = eight_hosts
    limit(hosts, slow=2)
    with hosts.slow_cpu(hosts.names[5], cores=0.5):
        flags = ["--format", "json", "--fail-on", "warning"]
        done = hosts.run(TOOL, "doctor", *flags, "--", *hosts.mpirun("slow0"), hosts.python_with_mpi4py())
    assert named(done.stdout) == {("slow-host", "link", hosts.names[2]), ("slow-host", "cpu", hosts.names[5])}
    assert done.returncode == 1 and "round 2 of 2: 4 pairs" in done.stderr


@pytest.mark.timing
@pytest.mark.further
def test_eight_equal_hosts_get_no_finding_although_they_share_their_cores(eight_hosts, stack):
    hosts, flags = eight_hosts, ["--format", "json", "--all-pairs", "--fail-on", "warning"]
    done = hosts.run(TOOL, "doctor", *flags, "--", *hosts.mpirun("fast0"), hosts.python_with_mpi4py())
    assert (done.returncode, named(done.stdout), len(json.loads(done.stdout)["links"])) == (0, set(), 8 * 7)


@pytest.mark.real
def test_under_torchrun_each_hosts_command_gets_the_whole_report(hosts):
    need_torch()
    ended = hosts.torchrun_on_each("train.py", before=[TOOL, "doctor", "--format", "json", "--"], link="slow0")
    for done in ended:
        report = json.loads(done.stdout)
        assert [(link["from"], link["to"]) for link in report["links"]] == [hosts.names, hosts.names[::-1]]
        assert (
            {speed["host"] for speed in report["speeds"]}
            == {host["name"] for host in report["hosts"]}
            == {*hosts.names}
        )
        assert report["carrier"] == "gloo" and "not-checked" not in done.stdout
