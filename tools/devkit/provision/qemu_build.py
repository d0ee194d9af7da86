# SPDX-License-Identifier: LGPL-2.1-or-later
"""Builds QEMU in the shared cache and installs it into this checkout's prefix.

One build tree serves every checkout, so no checkout's path may enter it: QEMU is compiled
against a staged copy of libsbckpt, and finds the real one at run time through $ORIGIN. The last
few results are kept by the digest of their inputs, so switching branches compiles nothing.
"""

import os
import shutil
from pathlib import Path

from devkit import paths
from devkit.process import DevkitError, run, say
from devkit.provision import apt, host, qemu_source
from devkit.provision.files import (
    Tree,
    copy_if_changed,
    digest,
    locked,
    mirror,
    read_tree,
    remove_tree,
    scratch,
    stamp_matches,
    write_if_changed,
)

_STAGE = paths.QEMU_CACHE / "libsbckpt"
_RESULTS = paths.QEMU_CACHE / "results"
_RESULTS_KEPT = 8
_LIBRARY = paths.PREFIX / "lib/libsbckpt.so"

_PROGRAMS = (
    "qemu-system-x86_64",
    "qemu-img",
    "qemu-io",
    "qemu-nbd",
    "storage-daemon/qemu-storage-daemon",
)
_OWN_PLUGIN = "sbckpt/libblocks.so"
# As modules, RBD and SPICE cost a QEMU that does not use them no time to load their libraries.
_ENABLED = """
    werror kvm tcg plugins tools pixman vnc slirp rbd linux-aio fuse fuse-lseek zstd avx2 avx512bw
    malloc-trim vhost-kernel vhost-net vhost-user vhost-user-blk-server
    bochs bzip2 cloop dmg qcow1 qed parallels vdi vhdx vmdk vpc
    modules attr cap-ng gnutls linux-io-uring numa png seccomp spice spice-protocol tpm usb-redir
    virtfs
"""
_DISABLED = "debug-info docs download install-blobs qom-cast-debug"
_CONFIGURE = (
    f"--python={paths.VENV_BIN}/python3",
    "--cc=ccache cc",
    f"-Dpkg_config_path={_STAGE}/lib/pkgconfig",
    "--target-list=x86_64-softmmu",
    "--libdir=lib",
    "--without-default-features",
    "--extra-cflags=-g1",  # line numbers for gdb and perf, at little cost in build time
    *(f"--disable-{feature}" for feature in _DISABLED.split()),
    *(f"--enable-{feature}" for feature in _ENABLED.split()),
    *([] if host.is_debian_12() else ["--disable-werror"]),
)
# Set as DT_RPATH, which dlopen() heeds whoever calls it: `-plugin libcache.so` needs no path.
_RPATH = "$ORIGIN/../lib:$ORIGIN/../lib/qemu/plugins"

_BIOS = "bios-256k.bin"
# A release has its blobs in pc-bios/. Debian strips them, and has them in these binary packages.
# The BIOS is of the same Debian as the source, since Debian 12's finds no SATA disk in this QEMU.
_SEABIOS = paths.CACHE / "seabios"
_FIRMWARE = {
    f"{_SEABIOS}/usr/share/seabios": ("bios*.bin",),
    "/usr/share/seabios": ("vgabios*.bin",),
    "/usr/lib/ipxe/qemu": ("efi-*.rom", "pxe-*.rom"),
    "/usr/share/qemu": (
        "kvmvapic.bin",
        "linuxboot*",
        "multiboot*",
        "pvh.bin",
        "qboot.rom",
        "keymaps/*",
    ),
}


def install() -> None:
    overlay = qemu_source.overlay()
    interface = _library_interface()
    key = digest(
        qemu_source.version(), *_CONFIGURE, *_PROGRAMS, *_FIRMWARE, _RPATH, overlay, interface
    )
    stamp = paths.BUILD / "qemu.stamp"
    if stamp_matches(stamp, key) and paths.QEMU.exists():
        return

    stamp.unlink(missing_ok=True)
    with locked(paths.QEMU_CACHE / "build.lock"):
        result = _RESULTS / key
        if not result.exists():
            qemu_source.apply(overlay)
            _stage_library(interface)
            _configure()
            _compile()
            _collect(result)
        os.utime(result)
        _drop_old_results()
        for file in filter(Path.is_file, result.rglob("*")):
            copy_if_changed(file, paths.PREFIX / file.relative_to(result))
    _install_firmware()
    stamp.write_text(key)


def _library_interface() -> Tree:
    """All that QEMU's build can tell of libsbckpt. A change to its code alone relinks nothing."""
    pkg_config = (paths.PREFIX / "lib/pkgconfig/sbckpt.pc").read_bytes()
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", _LIBRARY)
    headers = read_tree(paths.PREFIX / "include")
    return {
        **{f"include/{name}": text for name, text in headers.items() if "/tools" not in name},
        "lib/pkgconfig/sbckpt.pc": pkg_config,
        "symbols": (run("patchelf", "--print-soname", _LIBRARY) + symbols).encode(),
    }


def _stage_library(interface: Tree) -> None:
    staged = read_tree(_STAGE)
    name = f"lib/{_LIBRARY.name}"
    same_symbols = name in staged and staged.get("symbols") == interface["symbols"]
    # The library goes first: "symbols" vouches for it.
    mirror({name: staged[name] if same_symbols else _LIBRARY.read_bytes(), **interface}, _STAGE)


def _run_in_build(*argv: str | Path, show: bool = False) -> None:
    run(*argv, cwd=paths.QEMU_BUILD, env={"CCACHE_DIR": str(paths.CCACHE)}, show=show)


def _configure() -> None:
    stamp = paths.QEMU_BUILD / "configure.stamp"
    if stamp_matches(stamp, digest(*_CONFIGURE)):
        return
    say("configuring QEMU; its first build takes some minutes")
    remove_tree(paths.QEMU_BUILD)
    paths.QEMU_BUILD.mkdir()
    _run_in_build("../source/configure", *_CONFIGURE)
    stamp.write_text(digest(*_CONFIGURE))


def _compile() -> None:
    say(f"building QEMU in {paths.QEMU_BUILD}")
    _run_in_build("ninja", *_PROGRAMS, "modules", "contrib-plugins", _OWN_PLUGIN, show=True)


def _collect(result: Path) -> None:
    """Copies what was built into `result`, laid out as a prefix."""
    with scratch(_RESULTS) as folder:
        prefix = folder / "prefix"
        (prefix / "bin").mkdir(parents=True)
        for program in _PROGRAMS:
            copy = shutil.copy(paths.QEMU_BUILD / program, prefix / "bin")
            run("patchelf", "--force-rpath", "--set-rpath", _RPATH, copy)
        plugins = prefix / paths.QEMU_PLUGINS.relative_to(paths.PREFIX)
        contributed = (paths.QEMU_BUILD / "contrib/plugins").glob("*.so")
        for plugin in (*contributed, paths.QEMU_BUILD / _OWN_PLUGIN):
            copy_if_changed(plugin, plugins / plugin.name)
        for module in paths.QEMU_BUILD.glob("*.so"):
            copy_if_changed(module, plugins.parent / module.name)
        prefix.rename(result)


def _drop_old_results() -> None:
    for result in sorted(_RESULTS.iterdir(), key=os.path.getmtime)[:-_RESULTS_KEPT]:
        remove_tree(result)


def _install_firmware() -> None:
    """QEMU looks in ../share/qemu from its own program, wherever the prefix is moved to."""
    release, installed = paths.QEMU_PRISTINE / "pc-bios", paths.PREFIX / "share/qemu"
    has_blobs = (release / _BIOS).exists()
    if not has_blobs and host.is_debian_12():
        apt.unpack(qemu_source.DEBIAN_RELEASE, ["seabios"], _SEABIOS)
    for system, patterns in _FIRMWARE.items():
        folder = release if has_blobs else Path(system)
        for blob in (blob for pattern in patterns for blob in folder.glob(pattern)):
            if blob.name != "meson.build":
                write_if_changed(installed / blob.relative_to(folder), blob.read_bytes())
    if not (installed / _BIOS).exists():
        raise DevkitError(f"QEMU's source has no pc-bios/{_BIOS}; build from a release's archive")
