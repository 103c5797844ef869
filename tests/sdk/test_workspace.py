import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager

import psutil
import pytest

import unpoison
from support.worlds import eventually
from unpoison.devstack.programs import path_with_bubblewrap
from unpoison.sdk.workspace.tree import from_keys

pytestmark = pytest.mark.servers

FOLDER = {"v": 1, "type": "folder"}


def link(target):
    return {"v": 1, "type": "link", "target": target}


def sh(script):
    return ["sh", "-c", script]


def python(source):
    return ["python3", "-c", source]


def processes_with(word):
    return [process for process in psutil.process_iter(["cmdline"]) if word in (process.info["cmdline"] or ())]


@pytest.fixture(autouse=True)
def bubblewrap(monkeypatch):
    monkeypatch.setenv("PATH", path_with_bubblewrap())


@pytest.fixture
def sleeper():
    """A time to sleep for, by which the test knows its processes."""
    return f"60.{uuid.uuid4().int}"


def put(world, keys):
    with world.swarm.thread("author", partition="p").step() as step:
        for key, value in keys.items():
            step.set(key, value)
    return step.id


@contextmanager
def opened(world, **options):
    with world.swarm.thread("coder", partition="p").step() as step, unpoison.workspace(step, "f/", **options) as box:
        box.action = step.id
        yield box


def test_a_crashed_script_leaves_no_trace_and_its_correction_succeeds(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = "import os\nos.mkdir('out')\nprint('made', flush=True)\nopen('out/n', 'w').write(str(6 // {}))\n"
    put(world, {"f/build.py": script.format(0)})
    with pytest.raises(unpoison.Refused, match="ZeroDivisionError") as failure, opened(world) as box:
        box.run(["python3", "build.py"])
    assert failure.value.exit_code == 1 and failure.value.output.startswith("made\n")
    assert world.swarm.state("p") == {"f/build.py": script.format(0)}
    assert list(tmp_path.iterdir()) == []

    fix = put(world, {"f/build.py": script.format(2)})
    with opened(world) as box:
        assert box.run(["python3", "build.py"]).output == "made\n"
    assert world.swarm.state("p") == {"f/build.py": script.format(2), "f/out/n": "3"}

    assert set(world.swarm.recover([fix], reach="data").removed) == {fix, box.action}
    assert world.swarm.state("p") == {"f/build.py": script.format(0)}


def test_every_kind_of_entry_survives_and_only_differences_are_written(embedded):
    before = {"f/same": b"text as bytes", "f/old": "x\n", "f/edit": "a\nb\n", "f/gone": FOLDER, "f/gone/x": "", "n": 1}
    put(embedded, before)
    with opened(embedded) as box:
        box.run(sh(r"rm -r old gone; printf 'a\né\033\r\n' >edit; printf '\377\0' >bin; mkdir -p d/empty"))
        box.run(sh(r"printf '#!/bin/sh\ncat d/up' >tool; chmod +x tool; ln -s ../edit d/up"))
    after = {"f/same": b"text as bytes", "f/edit": "a\né\x1b\r\n", "f/bin": b"\xff\0", "f/d/empty": FOLDER, "n": 1}
    after |= {"f/d/up": link("../edit"), "f/tool": {"v": 1, "type": "executable", "content": "#!/bin/sh\ncat d/up"}}
    assert embedded.swarm.state("p") == after
    assert "changed file 'f/edit'\n@@ -1,2 +1,2 @@\n a\n-b\n+é\\x1b\\r\n" in box.diff()
    assert "added file 'f/bin'\nbinary: 0 bytes before, 2 after\n" in box.diff()

    with opened(embedded) as again:
        assert again.run(sh("test -d d/empty && touch same && ./tool")).output == after["f/edit"]
    assert again.diff() == "" and not again._step._ops
    embedded.swarm.recover([box.action])
    assert embedded.swarm.state("p") == before


def test_a_caught_failure_loses_that_run_and_an_exception_loses_all(embedded):
    with opened(embedded) as box:
        box.run(sh("echo 1 >kept"))
        with pytest.raises(unpoison.Refused, match="exited with code 3"):
            box.run(sh("mkdir out /tmp/out; echo 2 >kept; exit 3"))
        with pytest.raises(unpoison.Refused, match="could not start: No such file"):
            box.run(["./missing"])
        with pytest.raises(unpoison.Refused, match="list of strings"):
            box.run("make all")
        box.run(sh("mkdir out /tmp/out"))
    with embedded.swarm.thread("coder", partition="p").step() as step:
        step.set("tried", True)
        with pytest.raises(KeyError), unpoison.workspace(step, "f/") as box:
            box.run(["rm", "kept"])
            raise KeyError
        with pytest.raises(unpoison.Refused, match="is not open"):
            box.run(["true"])
    assert embedded.swarm.state("p") == {"f/kept": "1\n", "f/out": FOLDER, "tried": True}


def test_the_host_is_out_of_reach(embedded, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SECRET", "s")
    (note := tmp_path / "note").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as server, opened(embedded) as box:
        connect = f"import socket; socket.create_connection({server.getsockname()}, 5)"
        subprocess.run([sys.executable, "-c", connect], check=True)
        with pytest.raises(unpoison.Refused, match="ConnectionRefusedError"):
            box.run(python(connect))
        with pytest.raises(unpoison.Refused, match="No such file"):
            box.run(["cat", str(note)])
        names = {line.partition("=")[0] for line in box.run(["env"]).output.splitlines()}
        assert names == {"HOME", "LANG", "PATH", "PWD", "PYTHONDONTWRITEBYTECODE"}
        folders = "'/', '/usr', '/dev', '/proc', os.path.dirname(sys.executable), '.'"
        flags = box.run(python(f"import os, sys; print([os.statvfs(f).f_flag & os.ST_RDONLY for f in ({folders})])"))
        assert json.loads(flags.output) == [1, 1, 1, 1, 1, 0]


def test_no_process_outlives_its_run(embedded, sleeper):
    with opened(embedded, seconds=5) as box:
        with pytest.raises(unpoison.Refused, match=r"time limit of 5 s") as failure:
            box.run(sh(f"setsid sleep {sleeper} & echo started; sleep {sleeper}"))
        assert (failure.value.exit_code, failure.value.output) == (None, "started\n")
    with opened(embedded) as box:
        box.run(sh(f"setsid sleep {sleeper} &"))
    assert processes_with(sleeper) == []


def test_a_killed_agent_takes_its_sandbox_along(embedded, sleeper):
    source = (
        "import unpoison\n"
        "with unpoison.connect().thread('a', partition='p').step() as step, unpoison.workspace(step, 'f/') as box:\n"
        f"    box.run(['sh', '-c', 'mkdir out; sleep {sleeper}'])"
    )
    with subprocess.Popen([sys.executable, "-c", source]) as agent:
        try:
            eventually(lambda: processes_with(sleeper), what="the command")
        finally:
            agent.kill()
    eventually(lambda: not processes_with(sleeper), what="the command's end")
    assert embedded.swarm.state("p") == {}


def test_memory_and_output_are_bounded(embedded):
    with opened(embedded, memory_mb=64, seconds=20) as box:
        box.run(python("b'x' * (30 << 20)"))
        with pytest.raises(unpoison.Refused, match="MemoryError"):
            box.run(python("b'x' * (100 << 20)"))
        with pytest.raises(unpoison.Refused, match="memory limit of 64 MiB"):
            box.run(python("import os, time; os.fork(); os.fork(); held = b'x' * (30 << 20); time.sleep(60)"))
        with pytest.raises(unpoison.Refused, match=r"memory limit|No space left"):
            box.run(sh("head -c 80000000 /dev/zero >/tmp/big"))
        output = box.run(sh("head -c 3145725 /dev/zero; printf end")).output
    assert output == "[2,097,152 earlier bytes are left out]\n" + "\0" * ((1 << 20) - 3) + "end"


def test_a_run_cannot_leave_what_a_tree_cannot_hold(embedded):
    cases = {
        "ln -s /tmp/x abs": "'f/abs': it links to '/tmp/x', which leads out",
        "mkdir d; ln -s ../../x d/up": "'f/d/up': it links to '../../x', which leads out",
        "ln -s . a; ln -s a/.. b": "'f/b': it links to 'a/..', which leads out",
        "ln -s loop loop": "'f/loop': it leads into a loop",
        "mkfifo pipe": "'f/pipe': it is a FIFO",
        "touch closed; chmod 0 closed": "'f/closed': it cannot be read",
        "mkdir shut; chmod 0 shut": "'f/shut': it cannot be read",
        r"touch $(printf 'a\377')": r"'f/a\udcff': its name is not UTF-8",
        r"ln -s $(printf '\377') odd": "'f/odd': a link's target must be UTF-8",
        "truncate -s 1T sparse": "'f/sparse': with it the tree passes 32 MiB",
        "seq 10001 | xargs touch": "'f/9999': with it the tree passes 32 MiB or 10,000 files",
    }
    with opened(embedded) as box:
        for script, message in cases.items():
            with pytest.raises(unpoison.Refused, match=re.escape(message)):
                box.run(sh(f"touch fine; {script}"))
    assert embedded.swarm.state("p") == {}


@pytest.mark.parametrize(
    "keys",
    [
        *({key: "x"} for key in ("f/../x", "f//x", "f/a/./b", "f/", "f/a\0", "f/" + "n" * 256)),
        *({"f/a": value} for value in (7, link("/tmp"), link("../x"), link(""), {"v": 2, "type": "folder"})),
        {"f/a/link": link("."), "f/a/link/x": "x"},
        {"f/a": "x", "f/a/b/c": "x"},
    ],
)
def test_keys_that_are_no_tree_are_refused_by_name(keys):
    with pytest.raises(unpoison.Refused, match=re.escape(f"cannot hold {list(keys)[-1]!r}")):
        from_keys(keys, "f/")


def test_bad_keys_and_options_are_refused_before_anything_runs(embedded):
    put(embedded, {"f/../x": "x"})
    for options, message in [
        ({}, r"cannot hold 'f/\.\./x'"),
        ({"seconds": float("nan")}, "seconds must be"),
        ({"memory_mb": 1}, "memory_mb must be"),
        ({"sandbox": "none"}, "sandbox must be"),
        ({"sandbox": "docker"}, "name of an image"),
        ({"sandbox": "docker", "image": "--rm"}, "name of an image"),
        ({"image": "python"}, "an image needs"),
    ]:
        with pytest.raises(unpoison.Refused, match=message), opened(embedded, **options):
            pytest.fail("the workspace opened")


@pytest.mark.parametrize(
    ("program", "options", "advice", "flag"),
    [
        ("bwrap", {}, "apt install bubblewrap", "--unshare-all"),
        ("docker", {"sandbox": "docker", "image": "python:3.11"}, "Install and start Docker", "--network=none"),
    ],
)
def test_a_missing_or_broken_sandbox_says_what_to_install(
    embedded, tmp_path, monkeypatch, program, options, advice, flag
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(unpoison.Refused, match=advice), opened(embedded, **options):
        pytest.fail("the workspace opened")
    (tmp_path / program).write_text('#!/bin/sh\necho "$@" >>"$0.calls"; echo out of order >&2; exit 1')
    (tmp_path / program).chmod(0o755)
    with pytest.raises(unpoison.Unavailable, match=f"{advice}.*\nout of order"), opened(embedded, **options) as box:
        box.run(["true"])
    assert flag in (tmp_path / f"{program}.calls").read_text().split()


def test_async_runs_and_a_cancelled_one_is_killed(embedded, sleeper):
    async def work():
        async with (
            unpoison.connect_async() as swarm,
            swarm.thread("coder", partition="p").step() as step,
            unpoison.workspace(step, "f/") as box,
        ):
            slow = asyncio.create_task(box.run(sh(f"mkdir out; sleep {sleeper}")))
            await asyncio.to_thread(eventually, lambda: processes_with(sleeper))
            with pytest.raises(unpoison.Refused, match="running another command"):
                await box.run(["true"])
            slow.cancel()
            await asyncio.to_thread(eventually, lambda: not processes_with(sleeper))
            assert (await box.run(sh("mkdir out; echo hi | tee out/x"))).output == "hi\n"

    asyncio.run(work())
    assert embedded.swarm.state("p") == {"f/out/x": "hi\n"}
