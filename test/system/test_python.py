# SPDX-License-Identifier: LGPL-2.1-or-later
"""The Python package and its pytest plugin."""

import os
import signal
import subprocess
import sys

import pytest

import sbckpt
from devkit import paths
from guests import BARE, drive, import_base, wait_until

INSTALLED = {"PYTHONPATH": str(paths.PYTHON_PACKAGES)}


@pytest.fixture
def api(node, dir_store, monkeypatch):
    monkeypatch.setattr(os, "environ", node.env)
    return sbckpt.Store()


def boot(node, api, *arguments):
    machine = [*node.guest_arguments("sleep 9999"), "-initrd", node.guest / "agent.cpio"]
    return api.boot([*machine, *arguments], series="base-run")


def text_of(vm, *args, **options):
    return vm.run(args, capture_output=True, text=True, check=True, **options).stdout


def test_a_guest_is_run_rewound_and_forked(node, api):
    import_base(node)
    with boot(node, api, *drive()) as vm:
        vm.run("echo 1 >/mnt/n", shell=True, check=True)
        assert vm.checkpoint("ready") == "base-run@1"
    assert [each.tags for each in api.snapshots("base-run")] == [["ready"], []]

    with api.restore("base-run@ready", series="try") as vm:
        before = vm.checkpoint()
        vm.run(["tee", "n"], input=b"2\xff", cwd="/mnt", stdout=subprocess.DEVNULL)
        assert vm.run(["cat", "/mnt/n"], capture_output=True).stdout == b"2\xff"
        vm.rewind(before)
        assert text_of(vm, "cat", "/mnt/n") == "1\n"
        with vm.fork(2) as copies:
            copies[0].run("echo 3 >/mnt/n", shell=True)
            assert [text_of(each, "cat", "/mnt/n") for each in (*copies, vm)] == [
                "3\n",
                "1\n",
                "1\n",
            ]
        assert [each["series"] for each in api.cpstore("ps")] == ["try"]

        assert text_of(vm, "/bin/sh", "-c", "echo $A$HOME", env={"A": "b c"}) == "b c\n"
        assert vm.run("exit 125", shell=True).returncode == 125
        with pytest.raises(subprocess.CalledProcessError, match=r"'\['false'\]' returned"):
            vm.run(["false"], check=True)
        with pytest.raises(subprocess.TimeoutExpired) as late:
            vm.run("echo so far; sleep 999", shell=True, timeout=2, capture_output=True)
        assert late.value.stdout == b"so far\n"
        with pytest.raises(sbckpt.NotFoundError):
            vm.rewind("try@99")
        with pytest.raises(sbckpt.InUseError):
            api.restore(before, series="try", append=True)
        vm.run(["rm", "/mnt/n"])
    assert api.info("try@1").parent == "base-run@1"
    assert api.exec("try@1", ["cat", "/mnt/n"], capture_output=True).stdout == b"1\n"
    assert api.bisect("try", ["test", "-e", "/mnt/n"]) == "try@3"
    with pytest.raises(sbckpt.Error, match="has been closed"):
        vm.run(["true"])


def test_failures_become_exceptions_that_name_the_cause(node, api):
    with pytest.raises(sbckpt.NotFoundError, match="nothing"):
        api.restore("nothing@1")
    with pytest.raises(sbckpt.NotFoundError, match="nothing"):
        api.exec("nothing@1", ["true"])
    with pytest.raises(sbckpt.UsageError, match="not a snapshot id"):
        api.resolve("--help")
    with pytest.raises(sbckpt.UnreachableError):
        sbckpt.Store(f"dir:{node.folder}/none").snapshots("a")
    with pytest.raises(sbckpt.Error, match="invalid option"):
        api.boot("qemu-system-x86_64 -nonsense")

    bare = node.qemu(*BARE, "-object", "sbckpt,id=ck,series=bare").checkpoint()
    with api.restore(bare) as vm:
        with pytest.raises(sbckpt.Error, match="-device virtserialport"):
            vm.run(["true"])
        with pytest.raises(sbckpt.Error, match="producer"):
            vm.fork(1)
    with api.boot(BARE, series="b") as vm:
        with pytest.raises(sbckpt.Error, match="install qemu-guest-agent"):
            vm.run(["true"], timeout=0.1)
        with pytest.raises(sbckpt.Error, match="bad name"):
            vm.fork(2, series="bad name")


@pytest.mark.parametrize("ending", ["exit", "exception", signal.SIGTERM, signal.SIGKILL])
def test_guests_end_with_their_script(node, dir_store, ending):
    last = {"exit": "pass", "exception": "1 / 0"}.get(ending, f"os.kill(os.getpid(), {ending})")
    script = f"""if True:
        import concurrent.futures, os, sbckpt
        store = sbckpt.Store()
        with concurrent.futures.ThreadPoolExecutor() as starter:
            guests = list(starter.map(lambda name: store.boot({BARE}, series=name), "abcd"))
        guests += [each.fork(1) for each in guests]
        print(*sorted(each["series"] or "" for each in store.cpstore("ps")), flush=True)
        {last}
    """
    result = node.run(sys.executable, "-c", script, env=INSTALLED, status=None)
    assert result.stdout.split() == list("abcd"), result.stderr
    wait_until(lambda: node.cpstore_json("ps") == [], "the guests have ended")


def test_the_plugin_gives_each_test_a_fresh_guest(node, api):
    with boot(node, api) as vm:
        vm.run("echo fresh >/ram/state", shell=True)
        vm.checkpoint("ready")
    (node.folder / "test_it.py").write_text("""
import pytest

guests = []

@pytest.mark.parametrize("harm", ["spoil", "stop", "plug", "quit", "close", "none"])
def test_it(sbckpt_guest, harm):
    guests.append(sbckpt_guest)
    assert sbckpt_guest.run(["cat", "/ram/state"], capture_output=True).stdout == b"fresh\\n"
    sbckpt_guest.run(["rm", "/ram/state"], check=True)
    if harm in ("stop", "quit"):
        sbckpt_guest.qmp(harm)
    if harm == "plug":
        sbckpt_guest.qmp("device_add", driver="virtio-balloon-pci")
    if harm == "close":
        sbckpt_guest.close()

def test_it_was_rewound_where_it_could_be():
    assert [guests.index(each) for each in guests] == [0, 0, 0, 3, 4, 5]
""")
    command = (sys.executable, "-m", "pytest", "-q", "test_it.py")
    result = node.run(*command, "--sbckpt-checkpoint=base-run@ready", env=INSTALLED)
    assert "7 passed" in result.stdout
    assert node.cpstore_json("ps") == []
    assert "give --sbckpt-checkpoint" in node.run(*command, env=INSTALLED, status=1).stdout


def test_pip_installs_it_from_a_wheel_and_from_git(node):
    pip, offline = paths.VENV_BIN / "pip", ("--no-index", "--no-deps", "--no-build-isolation")
    node.run(pip, "wheel", *offline, paths.ROOT / "tools/python")
    [wheel] = node.folder.glob("sbckpt-*.whl")
    (node.folder / "repository/tools").mkdir(parents=True)
    node.run("cp", "-r", paths.ROOT / "tools/python", "repository/tools")
    git = "git -c user.name=a -c user.email=a@example.org"
    node.run("sh", "-ec", f"cd repository; git init -q; git add .; {git} commit -qm all")

    url = f"git+file://{node.folder}/repository#subdirectory=tools/python"
    for site, source in (("from-wheel", wheel), ("from-git", url)):
        node.run(pip, "install", *offline, "--target", site, source)
        assert (node.folder / site / "sbckpt/py.typed").exists()
        usage = node.run(sys.executable, "-m", "pytest", "--help", env={"PYTHONPATH": site})
        assert "--sbckpt-checkpoint" in usage.stdout
