# SPDX-License-Identifier: LGPL-2.1-or-later
"""The benchmark guest's disk: the host's own compiler, sources, a database and test/guest/bench.

The test guest's kernel and initramfs boot it.
"""

import random
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from devkit import paths
from devkit.process import run, say
from devkit.provision import guest, qemu_source
from devkit.provision.files import digest, read_tree, scratch, stamp_matches

_IMAGE = paths.BUILD / "bench-guest.img"
_HEADER_PACKAGES = ("libc6-dev", "linux-libc-dev", "libgcc-12-dev")
_DATABASE_ROWS = 600_000  # 128 MiB

# Berkeley SoftFloat comes with QEMU's source, and needs no configuring.
_SOFTFLOAT = paths.QEMU_PRISTINE / "subprojects/berkeley-softfloat-3"
_SOFTFLOAT_HEADERS = ("source/include", "source/8086-SSE", "build/Linux-x86_64-GCC")
_SOFTFLOAT_FLAGS = "-O2 -g -Wall -I/src -DSOFTFLOAT_FAST_INT64 -DSOFTFLOAT_ROUND_ODD"


def ensure() -> Path:
    """Returns the raw image, which is built if it is missing or out of date."""
    stamp = _IMAGE.with_suffix(".stamp")
    recipe, compiler = Path(__file__).read_text(), run("gcc", "--version")
    key = digest(recipe, compiler, qemu_source.version(), read_tree(paths.GUEST_SOURCE))
    if _IMAGE.exists() and stamp_matches(stamp, key):
        return _IMAGE

    say("Building the benchmark guest")
    with scratch(paths.BUILD) as folder:
        root = folder / "root"
        (root / "tmp").mkdir(parents=True)
        _add_compiler(root)
        _add_sources(root / "src")
        _add_database(root / "database")
        _add_program(root)
        extended = "root_owner=0:0,lazy_itable_init=0,lazy_journal_init=0"
        run("/sbin/mkfs.ext4", "-q", "-b4096", "-E", extended, "-d", root, folder / "image", "1G")
        (folder / "image").rename(_IMAGE)
    stamp.write_text(key)
    return _IMAGE


def _copy(root: Path, file: str) -> None:
    copy = root / file.lstrip("/")
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, copy)


def copy_program(root: Path, program: str | Path) -> None:
    """With its libraries. One that is under `root` already stays where it is."""
    if root not in Path(program).parents:
        _copy(root, str(program))
    for library in re.findall(r"(/\S+) \(0x", run("ldd", program)):
        _copy(root, library)


def _add_compiler(root: Path) -> None:
    for program in ("/usr/bin/gcc", "/usr/bin/as", run("gcc", "-print-prog-name=cc1").strip()):
        copy_program(root, program)
    for file in run("dpkg", "--listfiles", *_HEADER_PACKAGES).splitlines():
        if file.endswith(".h"):
            _copy(root, file)


def _add_sources(folder: Path) -> None:
    """Shuffled, since neighbours by name are much alike."""
    folder.mkdir()
    for headers in _SOFTFLOAT_HEADERS:
        for header in (_SOFTFLOAT / headers).glob("*.h"):
            shutil.copy(header, folder)
    makefile = (_SOFTFLOAT / "build/Linux-x86_64-GCC/Makefile").read_text()
    names = sorted(set(re.findall(r"(\w+)\$\(OBJ\)", makefile)))
    sources = [file for name in names if (file := _SOFTFLOAT / f"source/{name}.c").exists()]
    random.Random(0).shuffle(sources)
    for number, source in enumerate(sources):
        shutil.copy(source, folder / f"{number:03}-{source.name}")
    (folder / "flags").write_text(_SOFTFLOAT_FLAGS)


def _add_database(file: Path) -> None:
    generator = random.Random(0)
    notes = ((generator.randbytes(100).hex().upper(),) for _ in range(_DATABASE_ROWS))
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, note TEXT)")
        database.executemany("INSERT INTO accounts (note) VALUES (?)", notes)


def _add_program(root: Path) -> None:
    shared = [paths.GUEST_SOURCE / name for name in ("pattern.c", "system.c")]
    sources = sorted(paths.GUEST_SOURCE.glob("bench/*.c"))
    run("cc", *guest.CFLAGS, "-o", root / "work", *sources, *shared, "-lsqlite3", "-lxxhash")
    copy_program(root, root / "work")
