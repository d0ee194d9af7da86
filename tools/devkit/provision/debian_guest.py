# SPDX-License-Identifier: LGPL-2.1-or-later
"""A stock Debian 12 on a disk that a BIOS or UEFI boots, for the faults that the small guest hides.

It has systemd, the generic kernel, sshd, gcc, the guest agent, cloud-init and the TPM's tools, and
the files of test/debian.
"""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from devkit import paths
from devkit.process import run, say
from devkit.provision import apt
from devkit.provision.files import digest, locked, read_tree, remove_tree, scratch, stamp_matches

_FOLDER = paths.CACHE / "debian"
_OVERLAY = paths.ROOT / "test/debian"
_PACKAGES = """
    systemd-sysv udev dbus linux-image-amd64 zstd grub-pc-bin e2fsprogs procps
    openssh-server iproute2 isc-dhcp-client qemu-guest-agent
    grub-efi-amd64-signed shim-signed cloud-init tpm2-tools libtss2-tcti-device0
    gcc libc6-dev libstb-dev sqlite3 xz-utils
"""
_GRUB = "/usr/lib/grub/i386-pc"
_IN_GUEST = """
    systemctl enable systemd-networkd
    rm /etc/resolv.conf  # the building host's, which a guest with a way out would send queries to
    grub-mkimage -O i386-pc -o /boot/grub/core.img -p '(hd0,msdos1)/boot/grub' \
        biosdisk part_msdos ext2 normal linux
"""
_SECTOR_BYTES, _BOOT_CODE_BYTES = 512, 440
_PARTITION_START, _DISK_BYTES = 1 << 20, 3 << 30
_EFI_BYTES = 16 << 20
_EFI_START = _DISK_BYTES - _EFI_BYTES
_EFI_CONFIG = "search --label root --set root; configfile /boot/grub/grub.cfg"


class Debian(NamedTuple):
    disk: Path
    ssh_key: Path
    """Logs in as root."""


def ensure() -> Debian:
    """The first call takes some minutes."""
    key = digest(Path(__file__).read_text(), read_tree(_OVERLAY))
    with locked(_FOLDER.with_suffix(".lock")):
        if not stamp_matches(_FOLDER / "stamp", key):
            say("building the Debian guest")
            with scratch(paths.CACHE) as folder:
                (made := folder / "debian").mkdir()
                run("ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "", "-f", made / "key")
                _bootstrap(folder / "root.tar", made / "key.pub")
                _make_disk(folder / "root.tar", folder / "root", made / "disk.img")
                (made / "stamp").write_text(key)
                remove_tree(_FOLDER)
                made.rename(_FOLDER)
    return Debian(_FOLDER / "disk.img", _FOLDER / "key")


def _bootstrap(archive: Path, public_key: Path) -> None:
    hooks = (
        f"sync-in {shlex.quote(str(_OVERLAY))} /",
        'mkdir -p "$1/root/.ssh"',
        f"upload {shlex.quote(str(public_key))} /root/.ssh/authorized_keys",
        f'chroot "$1" sh -ec {shlex.quote(_IN_GUEST)}',
    )
    run(
        *("mmdebstrap", "--variant=minbase", f"--include={','.join(_PACKAGES.split())}"),
        "--dpkgopt=force-unsafe-io",
        *(f"--customize-hook={hook}" for hook in hooks),
        *("bookworm", archive),
        *(f"deb {each.uri} {each.codename} main" for each in apt.debian_archives()),
    )


def _make_disk(archive: Path, root: Path, disk: Path) -> None:
    """This needs neither root nor a loop device."""
    root.mkdir()
    disk.touch()
    os.truncate(disk, _DISK_BYTES)
    root_kib = (_EFI_START - _PARTITION_START) >> 10
    script = f"""
        printf '%s\\n' {_PARTITION_START >> 10}K,{root_kib}K,L,* {_EFI_START >> 10}K,,U |
            /sbin/sfdisk -q "$3"
        tar --extract --numeric-owner --file "$1" --directory "$2"
        /sbin/mkfs.ext4 -qF -L root -d "$2" \
            -E offset={_PARTITION_START},lazy_itable_init=0,lazy_journal_init=0 \
            "$3" {root_kib}k
        efi=$3@@{_EFI_START}
        mformat -i "$efi" -T {_EFI_BYTES // _SECTOR_BYTES}
        mmd -i "$efi" EFI EFI/BOOT EFI/debian
        mcopy -i "$efi" "$2/usr/lib/shim/shimx64.efi.signed" ::EFI/BOOT/BOOTX64.EFI
        mcopy -i "$efi" "$2/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" \
            ::EFI/BOOT/grubx64.efi
        echo '{_EFI_CONFIG}' | mcopy -i "$efi" - ::EFI/debian/grub.cfg
    """
    run("fakeroot", "sh", "-efc", script, "sh", archive, root, disk)
    with disk.open("r+b") as file:
        file.write(Path(f"{root}{_GRUB}/boot.img").read_bytes()[:_BOOT_CODE_BYTES])
        file.seek(_SECTOR_BYTES)
        file.write((root / "boot/grub/core.img").read_bytes())
