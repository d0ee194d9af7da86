# SPDX-License-Identifier: LGPL-2.1-or-later
"""tools/setup --qemu-source, on a system that has no APT."""

import os
import shutil
from pathlib import Path

import pytest

from devkit import paths
from devkit.harness.node import Node
from devkit.process import run
from guests import drive, import_base, producer

# Debian's source differs from a release by its patches, and by the blobs that it leaves out.
# The first two of these make up for blobs. The last is of no effect on Linux, but undoing it would
# move lines in a header that every file includes, and leave ccache with nothing to offer.
PATCHES_KEPT = ("disable-pycotap.patch", "skip-unpack-edk2-blobs.patch", "gnu-hurd.patch")


@pytest.fixture
def path_without_apt(tmp_path):
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith(("apt", "dpkg")):
            (folder / program.name).symlink_to(program)
    return folder


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({}, "is not the top folder of QEMU's source"),
        ({"VERSION": "9.2.4\n", "qemu-options.hx": ""}, "is QEMU 9.2.4, and sbckpt needs 10.0.x"),
        ({"VERSION": "10.0.2\n", "qemu-options.hx": ""}, "lacks its subprojects"),
    ],
)
def test_a_tree_that_cannot_be_built_is_refused(node, tmp_path, files, complaint):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    refusal = node.run(paths.ROOT / "tools/setup", "--qemu-source", tmp_path, status=1)
    assert complaint in refusal.stderr


def test_without_apt_it_says_what_to_do(node, path_without_apt):
    refusal = node.run(paths.ROOT / "tools/setup", env={"PATH": str(path_without_apt)}, status=1)
    assert "--qemu-source DIR" in refusal.stderr


def make_release(tree):
    shutil.copytree(paths.QEMU_PRISTINE, tree, symlinks=True)
    for name in reversed((tree / ".pc/applied-patches").read_text().split()):
        if name not in PATCHES_KEPT:
            run("patch", "-Rp1", "-i", f"debian/patches/{name}", cwd=tree)
    for debians in ("debian", ".pc"):
        shutil.rmtree(tree / debians)
    shutil.copytree(paths.PREFIX / "share/qemu", tree / "pc-bios", dirs_exist_ok=True)
    (tree / "pc-bios/vgabios-release.bin").write_text("from the release")


@pytest.mark.long
def test_a_release_builds_and_restores_a_guest(workdir, path_without_apt, dir_store):
    release, clone, cache = (workdir / name for name in ("release", "clone", "cache"))
    make_release(release)
    run("git", "clone", "--quiet", f"file://{paths.ROOT}", clone)
    cache.mkdir()

    def setup(*options):
        """With an empty folder mounted over QEMU's, so that ccache knows the paths."""
        unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        script = 'mount --bind "$1" "$2" && shift 2 && exec "$@" 2>&1'
        command = (cache, paths.QEMU_CACHE, clone / "tools/setup", *options)
        return run(
            *unshare, "sh", "-c", script, "sh", *command, env={"PATH": str(path_without_apt)}
        )

    assert "building QEMU" in setup("--qemu-source", release)
    assert "QEMU" not in setup("--qemu-source", release)
    shutil.rmtree(release)
    assert "QEMU" not in setup()
    assert (clone / "build/prefix/share/qemu/vgabios-release.bin").exists()

    (clone / "build/guest").symlink_to(paths.GUEST)
    node = Node(workdir / "user", clone / "build")
    try:
        node.use(dir_store)
        import_base(node)
        node.cpstore("export", "base@1", "base.qcow2")
        assert node.cpstore("import", "base.qcow2", "again") == "again@1"
        source = node.boot(*drive("again@1"), *producer("job"))
        source.run("workload fill /mnt/data 4 1")
        node.restore(source.checkpoint()).run("workload verify /mnt/data 4 1")
    finally:
        node.close()
