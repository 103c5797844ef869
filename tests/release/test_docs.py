"""The manual's examples run, a page at a time and from top to bottom, in an empty folder.

`python` blocks share one process. In a `console` block, each `$` line runs in a shell and must succeed, and the lines
under it must be in its output, with `...` for anything. `json` blocks are actions or admin commands. A block whose
language is followed by a file name is saved under it, and a `practice.jsonl` is imported first.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import DATA, ROOT, code_blocks, manual_page
from unpoison.core.commands import decode_command
from unpoison.core.decoder import decode
from unpoison.core.layout import Layout
from unpoison.devstack.programs import path_with_bubblewrap
from unpoison.runtime.settings import Settings

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("services/*/README.md"))]
PAGES.append(ROOT / "training" / "README.md")


def blocks(page):
    return code_blocks(page.read_text())


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if {"python", "console", "json"} & {b[0] for b in blocks(page)}], ids=name
)
def test_examples_run(page, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{path_with_bubblewrap()}", "COLUMNS": "120"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
        return " ".join((done.stdout + done.stderr).split())

    for _, file, text in blocks(page):
        if file:
            (tmp_path / file).write_text(text)
    if (tmp_path / "practice.jsonl").exists():
        run("unpoison", "import", "practice.jsonl")
    if program := "\n".join(text for language, file, text in blocks(page) if language == "python" and not file):
        run(sys.executable, "-c", program)
    for language, file, text in blocks(page):
        if language == "json" and not file:
            for line in [text] if text.count("\n{") == 0 else text.splitlines():
                decode_command(line) if "command" in json.loads(line) else decode(line.encode(), Layout("log", 1))
        for example in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
            command, *expected = example.replace("\\\n", "").splitlines()
            output = run("bash", "-c", command)
            for part in (part for line in expected for part in line.split("...")):
                assert " ".join(part.split()) in output


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor and not anchor.startswith(
            "unpoison."
        ):  # Those are entries of the API page, which the site's build checks.
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_every_setting_is_documented():
    documented = set(re.findall(r"^\| `UNPOISON_(\w+)`", "".join(page.read_text() for page in PAGES), re.MULTILINE))
    assert documented == {field.upper() for field in Settings.model_fields}


def test_every_command_and_flag_is_documented():
    page, public = manual_page("commands.md"), (DATA / "public.txt").read_text()
    flags = set(re.findall(r"^unpoison .*?(--[\w-]+)", public, re.MULTILINE))
    commands = set(re.findall(r"^unpoison ([a-z]+)$", public, re.MULTILINE))
    assert "--keep" in flags
    assert "heal" in commands
    assert flags - set(re.findall(r"--[\w-]+", page)) == set()
    assert commands - set(re.findall(r"`([a-z]+)[ `]", page)) == set()


def test_every_promise_names_tests_that_exist():
    defined = {
        name for file in ROOT.glob("tests/**/*.py") for name in re.findall(r"^def (test_\w+)", file.read_text(), re.M)
    }
    named = set(re.findall(r"`(test_\w+)`", manual_page("promises.md")))
    assert named
    assert named - defined == set()
