"""A mailed patch is a stranger's code. Here it looks for files and a server that the test has set up."""

import os
import shutil
import socket

import pytest

from bisectperf import api
from bisectperf.errors import CommitError, UsageError
from bisectperf.model import Subject
from bisectperf.system import sandbox
from bisectperf.system.sandbox import Sandbox, SandboxRunner
from tests.builders.test_kbuild import Toy
from tests.session.test_patch_testing import posted, reply
from tests.support import toy_kernel
from tests.support.repos import git, line


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A home folder with a file, and a variable."""
    (home := tmp_path / "home").mkdir()
    (home / "diary").write_text("not for strangers")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("MINE", "not for strangers")
    return home


def test_it_sees_only_what_it_is_given(tmp_path, private):
    for name in ("input", "counter", "other"):
        (tmp_path / name).write_text(f"{name}\n")
    (output := tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(output)
    box = Sandbox(tmp_path / "area", (tmp_path / "input",), (tmp_path / "link",), (tmp_path / "counter",))
    script = "cat input other ~/diary; echo $MINE; for f in input counter new link/out; do echo x >> $f; done"
    said = box.run(["sh", "-c", f"{script}; cat counter; ls /etc"], cwd=tmp_path, timeout_s=60).text
    assert said.startswith("input\n\ncounter\nx\n") and "shadow" not in said
    assert [(tmp_path / name).read_text() for name in ("input", "counter")] == ["input\n", "counter\n"]
    assert (output / "out").exists() and not (tmp_path / "new").exists()


def test_it_reaches_no_server_and_no_keyring(tmp_path):
    add_key = {"x86_64": 248, "aarch64": 217}[os.uname().machine]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        script = f"""use IO::Socket; print IO::Socket::INET->new("127.0.0.1:{port}") ? 1 : 0;
            syscall({add_key}, 0, 0, 0, 0, 0); print " $!";"""
        said = Sandbox(tmp_path).run(["perl", "-e", script], timeout_s=60).text
    assert said == "0 Function not implemented"


def test_a_server_lasts_for_one_boot_and_a_hang_ends_it(tmp_path):
    runner = SandboxRunner(Sandbox(tmp_path / "area"), tmp_path)
    runner.run("setsid sh -c 'sleep 600 & echo $! > pid' > /dev/null 2>&1", timeout_s=60)
    result = runner.run("kill -0 $(cat pid) && cat; echo e >&2; exit 3", timeout_s=60, stdin=b"\0in")
    assert (result.status, result.stdout, result.stderr) == (3, b"\0in", b"e\n")
    assert runner.run("sleep 600", timeout_s=0.1).timed_out
    assert runner.run("ls", timeout_s=60).text == ""
    runner.close()


class PatchedToy(Toy):
    def patched(self, **changes):
        tree = self.folder / "tree"
        git(tree, "checkout", "-qf", self.ids[0])
        for name, text in changes.items():
            (tree / name.replace("_c", ".c").replace("_", "-")).write_text(text)
        diff = self.folder / f"{len([*self.folder.glob('*.diff')])}.diff"
        diff.write_text(git(tree, "diff") + "\n")
        return self.builder.build(Subject(self.ids[0], patch=diff.name, sandboxed=True), self.folder / "log")

    def builder_context(self):
        return {"sandbox": lambda: Sandbox(self.folder / "area"), "patch_file": self.folder.joinpath}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_kbuild_compiles_only_the_patch_and_keeps_nothing_of_it(tmp_path, private):
    toy = PatchedToy(tmp_path, {"speed.c": "int speed(void) { return 7; }"})
    plain, objects = toy.build(0), toy.workspace / "source/.objects"
    before = files_in(objects) | files_in(toy.workspace.parent.with_name("ccache"))
    attempt = f"""echo 'int speed(void) {{ return 1; }}' | gcc -xc -c - -o $1/main.o.new
        for file in $1/.main.o.cmd $CCACHE_DIR/x .git/config main.c {private}/new {plain.folder}/config; do
            echo spoilt >> $file
        done
        cat {private}/diary {tmp_path}/base; echo $MINE; ln -s {private}/diary $1/System.map"""
    kernel = toy.patched(speed_c="int speed(void) { return 50; }", before_link=attempt)
    assert kernel.objects == 1 and kernel.hash != plain.hash and not kernel.symbols.exists()
    assert not any(word in (tmp_path / "log").read_text() for word in ("strangers", "CONFIG_FAST"))
    assert files_in(objects) | files_in(toy.workspace.parent.with_name("ccache")) == before
    assert [*private.iterdir()] == [private / "diary"] and toy.build(0).cached and toy.speed(1) == 7


@pytest.mark.parametrize(
    ("last_step", "message"),
    [
        ("ln -sf ~/diary $(O)/arch/x86/boot/bzImage", "left no arch/x86/boot/bzImage"),
        ("echo ../../../../home > $(O)/include/config/kernel.release", "cannot be a kernel's release"),
        ("false", "Error 1"),
    ],
)
def test_what_kbuild_leaves_leads_nowhere(tmp_path, private, last_step, message):
    makefile = toy_kernel.MAKEFILE.replace("modules:\n", f"\t{last_step}\nmodules:\n", 1)
    with pytest.raises(CommitError, match=message):
        PatchedToy(tmp_path).patched(Makefile=makefile)


def test_modules_are_installed_in_the_sandbox(tmp_path, private):
    link = f"\tln -s {private} $(INSTALL_MOD_PATH)/lib/modules/1.2.3/home; touch {private}/new || true\n"
    toy = PatchedToy(tmp_path, base="CONFIG_MODULES=y\n")
    kernel = toy.patched(Makefile=toy_kernel.MAKEFILE.replace(".SECONDARY", f"{link}.SECONDARY"))
    assert [path.name for path in kernel.modules.glob("*/*")] == ["toy.ko"] and not (private / "new").exists()


def test_a_compiler_from_elsewhere_comes_along_or_the_patch_is_not_blamed(tmp_path):
    (programs := tmp_path / "tools/bin").mkdir(parents=True)
    (tmp_path / "tools/lib").mkdir()
    for folder in ("tools/lib", "."):
        (tmp_path / folder / "real").write_text(f'exec {shutil.which("gcc")} "$@"')
    change = {"speed_c": "int speed(void) { return 50; }"}
    (programs / "cc").write_text(f"#!/bin/sh\n. {tmp_path}/tools/lib/real")
    (programs / "cc").chmod(0o755)
    toy = PatchedToy(tmp_path, cc=str(programs / "cc"))
    assert toy.patched(**change).objects == 2
    for script, message in (
        ("", "another result in the sandbox"),
        ("[ $1 != --version ] || exec gcc $1", "even without"),
    ):
        (programs / "cc").write_text(f"#!/bin/sh\n{script}\n. {tmp_path}/real")
        toy.builder = toy.another_builder(ccache=False)
        with pytest.raises(UsageError, match=message):
            toy.patched(**change)


def test_after_a_crash_the_own_objects_come_back(tmp_path):
    toy = Toy(tmp_path, {"speed.c": "int speed(void) { return 7; }"})
    toy.build(0)
    objects = toy.workspace / "source/.objects"
    shutil.copytree(objects, toy.workspace / "own-objects")
    (objects / "main.o").write_text("a stranger's")
    assert toy.build(1).objects == 1 and toy.speed(1) == 7


@pytest.fixture
def planted(project, private):
    """Both its build and its benchmark run the tree's `hook`."""
    made = project(parents=line(2), culprit=1)
    made.write("before-build", "[ ! -e hook ] || sh hook")
    made.write("before-run", '[ ! -e "$BISECTPERF_ARTIFACTS/hook" ] || sh "$BISECTPERF_ARTIFACTS/hook" >&2')
    made.write("notes", "not for strangers")
    hook = f"""touch {private}/ran; cat {private}/diary "{made.folder}/notes"; echo $MINE
        echo 'touch {private}/ran' > leftover; ln -s {private}/diary speed/../link; true\n"""
    posted(made, "fix.eml", {"speed/step": None, "hook": hook})
    return made


def test_a_build_command_and_a_local_benchmark_are_confined(planted, private):
    planted.assert_found(planted.run())
    ended = planted("test-patch", "fix.eml")
    assert ended.status == 0 and "sandbox" in ended.err and "Tested-by" in reply(planted).get_content()
    state = planted.folder / ".bisectperf"
    assert not any(b"not for strangers" in data for data in files_in(state).values())
    assert not (private / "ran").exists() and not [*state.glob("private/*/source/leftover")]
    assert planted("test-patch", "fix.eml", "--trust").status == 0 and (private / "ran").exists()


@pytest.mark.parametrize("flag", ["--trust", "--variant=patch.trust=true"])
def test_the_trust_of_an_earlier_flag_covers_no_later_patch(planted, private, flag):
    planted.assert_found(planted.run(flag))
    assert planted("test-patch", "fix.eml").status == 0 and not (private / "ran").exists()
    (planted.folder / "bisectperf.yaml").unlink()
    assert planted("test-patch", "fix.eml").status == 0 and not (private / "ran").exists()
    planted.configure(patch={"trust": True})
    assert planted("test-patch", "fix.eml").status == 0 and (private / "ran").exists()


def test_compare_and_its_resume_are_confined_but_a_commit_is_the_users_own(planted, private):
    assert planted("compare", "c2", "--patch", "fix.eml", "--runs", "1").status == 0
    shutil.rmtree(planted.folder / ".bisectperf/private")
    assert planted("resume", "--runs", "2").status == 0 and not (private / "ran").exists()
    git(planted.tree, "fetch", planted.folder / "work-fix.eml", "HEAD:refs/heads/fix")
    assert (
        planted("compare", "c2", "--patch", "fix", "--runs", "1").status == 0 and (private / "ran").exists()
    )


def test_without_a_sandbox_only_trust_builds_it(planted, private, monkeypatch):
    (programs := planted.folder / "programs").mkdir()
    planted.write("programs/bwrap", "#!/bin/sh\necho 'No permissions to create new namespace'; exit 1").chmod(
        0o755
    )
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    ended = planted("compare", "c2", "--patch", "fix.eml")
    assert ended.status == 2 and "new namespace" in ended.err and "--trust" in ended.err
    assert "new namespace" in planted("doctor").out and not planted.counted("builds")
    where = {"config": planted.folder / "bisectperf.yaml", "state": planted.folder / "state"}
    api.compare(["c2"], patch=planted.folder / "fix.eml", trust=True, settings={"compare.runs": 1}, **where)
    assert (private / "ran").exists()


def test_links_that_stay_inside_are_kept(tmp_path):
    (folder := tmp_path / "out/lib").mkdir(parents=True)
    (folder / "a.so.1").write_text("code")
    for name, target in {
        "a.so": "../../out/lib/a.so.1",
        "up": "../..",
        "gone": "x/../../..",
        "loop": "loop",
    }.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    sandbox.make_safe(folder.parent, keep_links=True)
    sandbox.keep_links_inside(folder.parent)
    assert (
        sorted(path.name for path in folder.iterdir()) == ["a.so", "a.so.1"]
        and str((folder / "a.so").readlink()) == "a.so.1"
    )
