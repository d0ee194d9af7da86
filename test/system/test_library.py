# SPDX-License-Identifier: LGPL-2.1-or-later
"""libsbckpt as other programs meet it: installed, and through its package files."""

import re
from urllib.parse import unquote

import pytest

from devkit.process import run
from guests import BARE, PAGE_BYTES, producer, reference_checkpoint

STRICT = ("-Wall", "-Wextra", "-Werror")


def pkg_config(installed, *options):
    env = {"PKG_CONFIG_PATH": f"{installed}/lib/pkgconfig"}
    return run("pkg-config", *options, "sbckpt", env=env).split()


def test_it_exports_what_the_header_declares_and_nothing_else(installed, tmp_path):
    listing = tmp_path / "declarations"
    header = ("-x", "c", installed / "include/sbckpt.h", *pkg_config(installed, "--cflags"))
    run("cc", "-std=c11", "-pedantic", *STRICT, "-fsyntax-only", "-aux-info", listing, *header)
    ours = (line for line in listing.read_text().splitlines() if str(installed) in line)
    declared = {found[1] for line in ours if (found := re.search(r"extern .*?(\w+) \(", line))}
    assert "sbckpt_store_open" in declared

    library = installed / "lib/libsbckpt.so"
    exported = set(run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split())
    assert exported == {"SBCKPT_0", *(f"{name}@@SBCKPT_0" for name in declared)}
    assert run("patchelf", "--print-soname", library) == "libsbckpt.so.0\n"


def test_cpp_can_call_it(installed, tmp_path):
    source = tmp_path / "version.cc"
    source.write_text("#include <sbckpt.h>\n#include <cstdio>\nint main(){puts(sbckpt_version());}")
    run("c++", *STRICT, source, *pkg_config(installed, "--cflags", "--libs"), cwd=tmp_path)
    printed = run(tmp_path / "a.out", env={"LD_LIBRARY_PATH": f"{installed}/lib"})
    assert printed.split() == pkg_config(installed, "--modversion")


def build_with_pkg_config(installed, examples, folder):
    flags = [*pkg_config(installed, "--cflags", "--libs"), f"-Wl,-rpath,{installed}/lib"]
    run("cc", examples / "memory-diff.c", *flags, "-o", folder / "memory-diff")


def build_with_cmake(installed, examples, folder):
    run("cmake", "-GNinja", "-S", examples, "-B", folder, f"-DCMAKE_PREFIX_PATH={installed}")
    run("cmake", "--build", folder)


def differences(before, after):
    """What the example should print, from the plain copies of a guest's memory."""
    for file in after.glob("ram*"):
        old, new = (before / file.name).read_bytes(), file.read_bytes()
        for at in range(0, len(new), PAGE_BYTES):
            pages = old[at : at + PAGE_BYTES], new[at : at + PAGE_BYTES]
            if pages[0] != pages[1]:
                count = sum(a != b for a, b in zip(*pages, strict=True))
                yield f"{unquote(file.name)} {at:#010x} {count}"


@pytest.mark.parametrize("build", [build_with_pkg_config, build_with_cmake])
def test_the_example_lists_the_pages_that_differ(installed, node, dir_store, tmp_path, build):
    vm = node.qemu(
        *BARE,
        *producer("job"),
        "-S",
        "-device",
        "isa-debugcon,chardev=log,iobase=0x402",
        "-chardev",
        "stdio,id=log",
    )
    before = reference_checkpoint(vm)
    vm.qmp("cont")
    vm.process.stdout.expect("No bootable device")
    after = reference_checkpoint(vm)
    vm.kill()
    expected = sorted(differences(*(node.folder / "reference" / each for each in (before, after))))
    assert len(expected) > 10

    build(installed, installed / "share/doc/sbckpt/examples", tmp_path)
    example = tmp_path / "memory-diff"
    assert sorted(node.run(example, before, after).stdout.splitlines()) == expected
    assert node.run(example, after, after).stdout == ""
    assert "job@9" in node.run(example, before, "job@9", status=3).stderr
