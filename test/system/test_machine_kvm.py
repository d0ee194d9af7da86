# SPDX-License-Identifier: LGPL-2.1-or-later
"""Under KVM, both the host and the accelerator have a say in what the guest sees."""

import re
from collections import Counter

import pytest

PORTABLE_CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,kvm=off"
KVM_GET_DIRTY_LOG, KVM_CLEAR_DIRTY_LOG = "0x4010ae42", "0xc018aec0"


@pytest.mark.long
def test_a_kvm_guest_is_restored_by_its_id_alone_and_under_tcg_if_its_cpu_allows(kvm_host):
    output = kvm_host.run("""
        cpstore init
        qemu-system-x86_64 -accel kvm -cpu host -smp 2 -m 32M -display none -daemonize \\
            -object sbckpt,id=ck,series=s
        cpstore commit s --stop
        cpstore restore s@1 --until 100ms --series again
        cpstore restore --dry-run again@1 | grep -o 'accel [a-z]*' | head -1
        cpstore restore s@1 --until 100ms -- -accel tcg 2>&1 || echo "status $?"
    """)
    assert "accel kvm\n" in output
    assert "status 1\n" in output
    refusal = re.search(r"under tcg here, which lacks(.*); .* record with (-cpu \S+)\n", output)
    assert " kvmclock" in refusal[1]

    kvm_host.run(f"""
        qemu-system-x86_64 -accel kvm {refusal[2]} -smp 2 -m 32M -display none -daemonize \\
            -object sbckpt,id=ck,series=advised
        cpstore commit advised --stop
        cpstore restore advised@1 --until 100ms -- -accel tcg
    """)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_linux_goes_on_under_tcg_from_where_it_was_under_kvm(kvm_host):
    """The workload checks all that it wrote before, and sleeps on timers between its steps."""
    kvm_host.run(f"""
        cpstore init
        qemu-img create -q -f sbckpt sbckpt:base 8M
        guest source "workload busy 1 0 20" -cpu {PORTABLE_CPU} -object sbckpt,id=ck,series=run \\
            -drive driver=sbckpt,image=base@1,if=virtio
        await source 'busy: round'
        cpstore commit run --stop
    """)
    # This host is so slow that with shift=auto the guest would do nothing but take its ticks.
    for name, option in [("plain", "-accel tcg"), ("counted", "-icount shift=2")]:
        output = kvm_host.run(f"""
            : >{name}.log
            cpstore restore run@1 -- {option} -serial file:{name}.log & echo $! >{name}.pid
            await {name} 'busy: round|CORRUPT'
            kill "$(cat {name}.pid)"
            cat {name}.log
        """)
        assert "busy: round" in output
        assert "CORRUPT" not in output


@pytest.mark.long
def test_a_pause_makes_no_more_calls_to_kvm_for_more_memory(kvm_host):
    calls = []
    kvm_host.run("cpstore init")
    for size in ("64M", "1536M"):
        output = kvm_host.run(f"""
            qemu-system-x86_64 -accel kvm -m {size} -nodefaults -display none -daemonize \\
                -object sbckpt,id=ck,series=s{size} -D $PWD/{size}.log \\
                -trace vm_state_notify -trace kvm_vm_ioctl -trace kvm_vcpu_ioctl
            for _ in 1 2 3; do cpstore commit s{size}; done
            cpstore commit s{size} --stop
            cat {size}.log
        """)
        pauses = re.findall(r"notify running 0(.*?)notify running 1", output, re.DOTALL)
        calls.append(Counter(re.findall(r"kvm_\w+_ioctl.* type (0x\w+)", pauses[-1])))
    print(calls)
    assert calls[0] == calls[1]
    assert calls[0][KVM_GET_DIRTY_LOG] > 0
    assert calls[0][KVM_CLEAR_DIRTY_LOG] == 0
