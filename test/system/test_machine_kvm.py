# SPDX-License-Identifier: LGPL-2.1-or-later
"""Under KVM, both the host and the accelerator have a say in what the guest sees."""


def test_a_kvm_guest_is_restored_under_kvm_by_its_id_alone(kvm_host):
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
    assert "under tcg here, which lacks" in output
    assert "status 1\n" in output
