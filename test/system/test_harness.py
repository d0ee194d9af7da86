# SPDX-License-Identifier: LGPL-2.1-or-later
"""The harness, the test guest and the QEMU build, on features of stock QEMU alone."""

import os
import re
import select
from pathlib import Path

import pytest

from devkit import paths
from devkit.harness.monitor import CommandError
from devkit.process import DevkitError


def raw_drive(node):
    return "-drive", f"file={node.copy_in(node.guest / 'disk.img')},format=raw,if=virtio"


def test_guest_notices_wrong_data_and_powers_off(node):
    vm = node.boot(*raw_drive(node))
    for path in ("/ram/data", "/mnt/data"):
        vm.run(f"workload fill {path} 2 7")
        assert vm.run(f"workload verify {path} 2 7") == "verify: ok\n"
        vm.run(f"printf xx | dd of={path} bs=1 seek=1500000 conv=notrunc")
        with pytest.raises(DevkitError, match="CORRUPT: MiB 1"):
            vm.run(f"workload verify {path} 2 7")

    vm.run("workload busy 4 1 0 &")
    vm.expect(r"busy: round 5\n")
    vm.run("dd if=/dev/urandom of=/mnt/busy bs=1M count=1 conv=notrunc,fsync 2>/dev/null; wait")
    assert "CORRUPT: disk page" in vm.console.text

    assert vm.power_off() == 0
    assert vm.events("SHUTDOWN")[0].data["reason"] == "guest-shutdown"


def test_guest_carries_on_after_a_stock_migration(node):
    drive = raw_drive(node)
    source = node.boot(*drive, command="workload busy 8 1 0")
    source.expect(r"busy: round 2\n")
    assert 0 < source.floor_ms() < 60_000

    events_on = [{"capability": "events", "state": True}]
    source.qmp("stop")
    source.qmp("migrate-set-capabilities", capabilities=events_on)
    source.qmp("migrate", uri="file:state")
    source.wait_event("MIGRATION", status="completed")
    assert source.quit() == 0
    last_round = int(re.findall(r"round (\d+)\n", source.console.text)[-1])

    target = node.start(*drive, "-incoming", "defer", command="workload busy 8 1 0")
    target.qmp("migrate-set-capabilities", capabilities=events_on)
    target.qmp("migrate-incoming", uri="file:state")
    target.wait_event("MIGRATION", status="completed")
    target.qmp("cont")
    target.expect(rf"busy: round {last_round + 3}\n")
    assert "guest: ready" not in target.console.text


def test_events_are_returned_once_and_pauses_are_paired(node):
    vm = node.qemu("-S")
    for command in ("cont", "stop", "cont", "stop"):
        vm.qmp(command)
    first, second = vm.wait_event("STOP"), vm.wait_event("STOP")
    assert first.time_s < second.time_s
    assert vm.pauses_ms() == [(vm.events("RESUME")[1].time_s - first.time_s) * 1000]
    with pytest.raises(CommandError, match="no-such-command"):
        vm.qmp("no-such-command")

    vm.kill()
    with pytest.raises(DevkitError, match="before QEMU hung up"):
        vm.wait_event("STOP")


def test_a_qemu_that_does_not_start_is_quoted(node):
    with pytest.raises(DevkitError, match="-no-such-option: invalid option"):
        node.boot("-no-such-option")


def test_closing_a_node_ends_a_daemonized_qemu(node):
    vm = node.qemu("-S", "-daemonize")
    with open(os.pidfd_open(vm.pid), "rb") as handle:
        assert vm.pid != vm.process.pid
        node.close()
        assert select.select([handle], [], [], 60)[0]


@pytest.mark.parametrize("machine", ["pc", "q35"])
def test_moved_prefix_is_complete_for_an_unprivileged_user(new_node, machine):
    node = new_node(unprivileged=True)
    plugin = node.prefix / "lib/qemu/plugins/libhotpages.so"
    # The default devices load the video BIOS and the network card's option ROM.
    vm = node.qemu("-S", "-machine", machine, "-kernel", node.guest / "vmlinuz", "-plugin", plugin)
    process = Path(f"/proc/{vm.pid}")
    assert process.stat().st_uid != 0
    assert str(paths.CACHE) not in (process / "maps").read_text()


def test_env_puts_the_built_programs_first(node):
    script = f'PATH=/usr/bin:/bin; eval "$({paths.ROOT}/tools/env)"; command -v qemu-img'
    assert node.run("sh", "-c", script).stdout == f"{paths.BIN}/qemu-img\n"


def test_a_guest_runs_under_real_kvm_in_the_emulated_host(kvm_host):
    output = kvm_host.run("""
        guest inner 'workload busy 4 0 0'
        await inner 'busy: round 2'
        ls -l /proc/$(cat inner.pid)/fd
    """)
    assert "kvm-vcpu" in output
    with pytest.raises(DevkitError, match="exited with 1"):
        kvm_host.run("kill -9 $(cat inner.pid); await inner 'never printed'; true")
