# SPDX-License-Identifier: LGPL-2.1-or-later
"""sbckpt-plugin-report: a plugin's results while QEMU lives on."""

from devkit import paths
from guests import BARE, refused


def test_a_report_is_what_an_exit_gives_and_harms_no_plugin(node):
    plugins = ("libcache.so", "libdrcov.so,filename=coverage")
    options = [word for name in plugins for word in ("-plugin", paths.QEMU_PLUGINS / name)]
    vm = node.qemu(*BARE, "-machine", "graphics=off", *options, "-d", "plugin", "-D", "log")
    vm.expect("SeaBIOS")
    refused(vm, "must be stopped", "sbckpt-plugin-report")
    vm.qmp("stop")
    vm.qmp("sbckpt-plugin-report")
    report = (node.folder / "log").read_text()
    assert report.startswith("core #, data accesses")

    assert vm.quit() == 0
    assert (node.folder / "log").read_text() == 2 * report
    assert (node.folder / "coverage").read_bytes().count(b"DRCOV VERSION") == 1
    refused(node.qemu(*BARE, "-S"), "-d plugin", "sbckpt-plugin-report")
