"""The base install works outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from support.paths import ROOT

pytestmark = pytest.mark.servers


def run(*command, cwd, code=0):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH" and not name.startswith("GIT_")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of a repository that holds the files as they are now, committed or not."""
    copy = folder / "repository"
    for name in ("src", "services"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), (*author, "commit", "-m", "Copy")):
        run("git", *arguments, cwd=copy)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_a_base_install(source, tmp_path):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent, cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", programs / "python", "--disable-pip-version-check")
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)
    assert "OK: all 33 keys are equal" in run(programs / "unpoison", "demo", cwd=tmp_path)
    assert run(programs / "unpoison", "--version", cwd=tmp_path).startswith("unpoison 0.")
    without_extras = run(programs / "unpoison", "dev", "up", cwd=tmp_path, code=1)
    assert "[all]" in without_extras and "Traceback" not in without_extras
