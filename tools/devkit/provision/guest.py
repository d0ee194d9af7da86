# SPDX-License-Identifier: LGPL-2.1-or-later
"""The test guest, in build/guest: Debian's cloud kernel, an initramfs and an ext4 disk."""

import shutil
import subprocess
from pathlib import Path

from devkit import paths
from devkit.process import run, say
from devkit.provision import apt, qemu_source
from devkit.provision.files import (
    digest,
    locked,
    read_tree,
    remove_tree,
    scratch,
    stamp_matches,
)

CFLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror")

_HELPER = paths.ROOT / "tools/guest/sbckpt-guest.c"
_KERNEL = paths.CACHE / "kernel"
_MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "virtio_balloon", "virtio_console")
# The job's input: folders of QEMU's source, as real files that are at hand anyway.
_DISK_FOLDERS = ("hw",)
_DISK_SIZE = "256M"


def build() -> None:
    _fetch_kernel()
    recipe = Path(__file__).read_text() + _HELPER.read_text()
    key = digest(recipe, _kernel_release(), qemu_source.version(), read_tree(paths.GUEST_SOURCE))
    if stamp_matches(paths.GUEST / "stamp", key):
        return

    say("building the test guest")
    with scratch(paths.BUILD) as folder:
        guest = folder / "guest"
        guest.mkdir()
        shutil.copy(_KERNEL / f"boot/vmlinuz-{_kernel_release()}", guest / "vmlinuz")
        _make_initramfs(folder / "initramfs", guest / "initramfs.cpio")
        _make_disk(folder / "disk", guest / "disk.img")
        _copy_modules(("kvm_amd",), guest / "kvm-modules")
        (guest / "stamp").write_text(key)
        remove_tree(paths.GUEST)
        guest.rename(paths.GUEST)


def _fetch_kernel() -> None:
    """Unpacks the package without installing it, which would touch the host's boot loader."""
    with locked(paths.CACHE / "kernel.lock"):
        if _KERNEL.exists():
            return
        say("downloading the guest's kernel")
        with scratch(paths.CACHE) as folder:
            index = apt.PrivateIndex(folder, "deb", apt.debian_archives())
            depends = index.field("show", "linux-image-cloud-amd64", "Depends")
            index.get("download", depends[0].split()[0])
            [package] = folder.glob("*.deb")
            run("dpkg-deb", "--extract", package, folder / "kernel")
            [modules] = folder.glob("kernel/lib/modules/*")
            run("/sbin/depmod", "--basedir", folder / "kernel", modules.name)
            (folder / "kernel").rename(_KERNEL)


def _kernel_release() -> str:
    [modules] = _KERNEL.glob("lib/modules/*")
    return modules.name


def _copy_modules(names: tuple[str, ...], folder: Path) -> None:
    """Copies modules and all that they need, numbered in an order in which they load."""
    where = ["--config=/dev/null", f"--dirname={_KERNEL}", f"--set-version={_kernel_release()}"]
    plan = run("/sbin/modprobe", *where, "--show-depends", "--all", *names).splitlines()
    files = [line.removeprefix("insmod ").strip() for line in plan if line.startswith("insmod ")]
    folder.mkdir(parents=True)
    for number, file in enumerate(dict.fromkeys(files)):
        shutil.copy(file, folder / f"{number:02}-{Path(file).name}")


def _make_initramfs(root: Path, archive: Path) -> None:
    """The archive is not compressed: an emulated CPU would spend longer on that than on reading."""
    (root / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    shutil.copy(paths.GUEST_SOURCE / "init", root)
    sources = sorted(paths.GUEST_SOURCE.glob("*.c"))
    run("cc", *CFLAGS, "-static", "-s", "-o", root / "bin/workload", *sources, "-lz", "-lxxhash")
    run("cc", *CFLAGS, "-static", "-s", "-o", root / "bin/sbckpt-guest", _HELPER)
    _copy_modules(_MODULES, root / "lib/modules")

    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    cpio = ["cpio", "--quiet", "--create", "--format=newc", "--owner=0:0", f"--file={archive}"]
    subprocess.run(cpio, cwd=root, input=names, text=True, check=True)


def _make_disk(root: Path, image: Path) -> None:
    for name in _DISK_FOLDERS:
        shutil.copytree(paths.QEMU_PRISTINE / name, root / "files" / name, symlinks=True)
    # Initialised now, so that an idle guest writes nothing to its disk.
    extended = "root_owner=0:0,lazy_itable_init=0,lazy_journal_init=0"
    run("/sbin/mkfs.ext4", "-q", "-b", "4096", "-E", extended, "-d", root, image, _DISK_SIZE)
