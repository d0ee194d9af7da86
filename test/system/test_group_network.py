# SPDX-License-Identifier: LGPL-2.1-or-later
"""Guests in separate network namespaces are cut, swapped out and restored as a group."""

import hashlib
import json
import re
import struct
import time
import zlib

import pytest

from devkit import paths
from devkit.harness.lan import GROUP, Lan, series
from devkit.harness.network import Network, private_network
from devkit.harness.node import KERNEL_ARGUMENTS
from guests import drive, import_base

MEMBERS = 4
LAP = r"^ring: lap (\d+) sum (\d+)\n"
# On a busy host the kernel would distrust the counter that --step-clock moves.
SMALL = ("-m", "96M", "-append", f"{KERNEL_ARGUMENTS} clocksource=tsc tsc=reliable")


def reckoned_sums(laps):
    """What each guest of test/guest/ring.c holds after each lap."""
    sums = [list(range(MEMBERS))]
    for lap in range(1, laps + 1):
        old = sums[-1]
        blocks = [struct.pack("<I", value) * 1024 for value in old]
        sums.append([(zlib.crc32(blocks[n - 1], old[n]) + lap) % 2**32 for n in range(MEMBERS)])
    return sums


def reported_sums(vm):
    return {int(lap): int(value) for lap, value in re.findall(LAP, vm.console.text, re.MULTILINE)}


def assert_ring_goes_on(lan):
    """Both kinds of traffic flow, no guest has complained, and all sums so far are right."""
    for vm in lan.vms:
        vm.console.skip()
    for rank, vm in enumerate(lan.vms):
        for pattern in (LAP, r"^stream: at \d+\n", LAP):
            assert "CORRUPT" not in vm.expect(f"{pattern}|CORRUPT.*\n")[0]
        assert "CORRUPT" not in vm.console.text
        reported = reported_sums(vm)
        right = reckoned_sums(max(reported))
        assert reported == {lap: right[lap][rank] for lap in reported}


def saved_datagrams(lan, member):
    """The numbers of those among the frames in a member's checkpoint."""
    volumes = json.loads(lan.hub.run("cpstore", "info", member, "--json"))["volumes"]
    if "frames" not in [volume["name"] for volume in volumes]:
        return set()
    file = lan.hub.node.folder / f"frames-{member}"
    lan.hub.run("cpstore", "export", member, file, "--volume", "frames")
    numbers = re.findall(rb"numbered(.{8})", file.read_bytes(), re.DOTALL)
    return {int.from_bytes(number, "little") for number in numbers}


def count_delivered(lan, group):
    """How many of the datagrams that the cut had held back have reached the restored guests."""
    members = json.loads(lan.hub.run("cpstore", "info", group, "--json"))["members"]
    delivered = 0
    for rank, member in enumerate(members):
        text = lan.vms[(rank + 1) % MEMBERS].console.text
        gaps = [range(int(a), int(b) + 1) for a, b in re.findall(r"missed (\d+) to (\d+)", text)]
        delivered += sum(all(n not in gap for gap in gaps) for n in saved_datagrams(lan, member))
    return delivered


def cut_kill_and_restore(lan, cuts):
    """Returns the sums that the restored guests reported, by rank and lap."""
    groups = [lan.commit("--group", GROUP) for _ in range(cuts)]
    assert groups == [f"{GROUP}@{number + 1}" for number in range(cuts)]
    assert_ring_goes_on(lan)
    sums, delivered = [{} for _ in range(MEMBERS)], 0
    for group in reversed(groups):
        lan.kill()
        lan.restore(group, produce=True)
        assert_ring_goes_on(lan)
        delivered += count_delivered(lan, group)
        for rank, vm in enumerate(lan.vms):
            sums[rank] |= reported_sums(vm)
    assert delivered > 0
    return sums


def read_clocks(vm):
    """The guest's uptime, time of day and RTC in seconds, and the host's time before and after."""
    before = time.time()
    text = vm.run(
        "echo clocks $(cut -d' ' -f1 /proc/uptime) $(date +%s)"
        " $(cat /sys/class/rtc/rtc0/since_epoch)"
    )
    readings = re.search(r"clocks (\S+) (\d+) (\d+)", text).groups()
    return [float(reading) for reading in readings], before, time.time()


def swap_out(lan, gap_s):
    """Returns the group, the clocks before, and the least time for which no guest existed."""
    clocks = [read_clocks(vm) for vm in lan.vms]
    group = lan.commit("--group", GROUP, "--stop", "--rate", "200M")
    for vm in lan.vms:
        vm.wait()
    start = time.time()
    time.sleep(gap_s)  # the gap itself is what is tested
    return group, clocks, time.time() - start


def assert_gap_is_hidden(lan, clocks, gap_s):
    for vm, (old, earliest, _) in zip(lan.vms, clocks, strict=True):
        new, _, latest = read_clocks(vm)
        for before, after in zip(old, new, strict=True):
            assert 0 <= after - before <= latest - earliest - gap_s + 1


def assert_gap_is_stepped(vm, clocks):
    old, earliest, before_swap = clocks
    new, after_swap, latest = read_clocks(vm)
    for before, after in zip(old, new, strict=True):
        assert after_swap - before_swap - 1.2 <= after - before <= latest - earliest + 1.2


@pytest.mark.usefixtures("dir_store")
def test_a_ring_carries_on_from_each_cut_and_after_a_swap(node):
    lan = Lan(Network(node), MEMBERS)
    lan.boot(*SMALL)
    lan.start_ring()
    cut_kill_and_restore(lan, cuts=2)

    group, clocks, gap_s = swap_out(lan, gap_s=3)
    lan.restore(group)
    assert_gap_is_hidden(lan, clocks, gap_s)
    assert_ring_goes_on(lan)


@pytest.mark.long
def test_twenty_cuts_each_give_the_result_of_an_undisturbed_run(node):
    with private_network(node) as network:
        network.hub.run("cpstore", "init")
        lan = Lan(network, MEMBERS, taps=True)
        lan.boot(*SMALL)
        lan.start_ring()
        restored = cut_kill_and_restore(lan, cuts=20)
        lan.kill()

        for name in (GROUP, *map(series, range(MEMBERS))):
            network.hub.run("cpstore", "rm", name)
        lan.boot(*SMALL)
        lan.start_ring()
        for vm, sums in zip(lan.vms, restored, strict=True):
            vm.expect(rf"^ring: lap {max(sums) + 10} ", timeout_s=600)
            assert sums.items() <= reported_sums(vm).items()


@pytest.mark.long
def test_a_group_that_is_swapped_out_for_a_minute_sees_no_minute(node):
    with private_network(node) as network:
        network.hub.run("cpstore", "init")
        lan = Lan(network, MEMBERS)
        lan.boot(*SMALL)
        lan.start_ring()
        lan.commit("--group", GROUP)
        asleep = time.time()
        for vm in lan.vms:
            vm.run("(sleep 45 && touch /tmp/woke &)")  # its end would end an idle parent shell
        group, clocks, gap_s = swap_out(lan, gap_s=60)
        assert time.time() - gap_s - asleep < 45, "the guests woke before they were swapped out"

        lan.restore(group, "--rate", "20M", produce=True)
        assert_gap_is_hidden(lan, clocks, gap_s)
        assert_ring_goes_on(lan)
        for vm in lan.vms:
            vm.run("until test -e /tmp/woke; do sleep 1; done")
            assert time.time() - asleep >= 45 + gap_s
            assert vm.qmp("query-sbckpt")["restore"]["load"] == "background"
        lan.kill()

        lan.restore(group, "--step-clock")
        for vm, before in zip(lan.vms, clocks, strict=True):
            assert_gap_is_stepped(vm, before)


@pytest.mark.usefixtures("rados_store")
def test_a_guest_swaps_in_over_a_cached_golden_image_with_its_clocks_stepped(node, new_node):
    import_base(node)
    golden = node.store.objects("pack.")
    vm = node.boot(*SMALL, *drive(), "-object", "sbckpt,id=ck,series=a")
    clocks = read_clocks(vm)
    group = node.cpstore("commit", "a", "--group", GROUP, "--stop")
    assert vm.wait() == 0

    other = new_node(node.store)
    other.cpstore("prefetch", "base@1")
    node.store.rados("rm", *golden)
    time.sleep(2)  # a gap that the clocks can show
    restored = other.restore(group, "--member", "a", "--step-clock")
    assert_gap_is_stepped(restored, clocks)
    source = (paths.QEMU_PRISTINE / "hw/net/virtio-net.c").read_bytes()
    assert hashlib.md5(source).hexdigest() in restored.run("md5sum /mnt/files/hw/net/virtio-net.c")
