"""The manual as a site: it builds, a broken link fails it, and its API page has every public Python name."""

import pkgutil
import re
import shutil
import subprocess
import sys
from typing import get_type_hints

import pytest

import unpoison
from support.paths import DATA, ROOT

pytestmark = pytest.mark.slow


def build(project, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site]
    return subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=240)


def entry_of(name):
    """The anchor of a name in `public.txt`. `Swarm.redo().failed` is listed under the class that `redo` returns."""
    call, _, field = name.partition("().")
    if not field:
        return f"unpoison.{name}"
    returned = get_type_hints(pkgutil.resolve_name(f"unpoison.{call}"))["return"]
    return f"{returned.__module__}.{returned.__name__}.{field}"


def test_every_public_python_name_is_on_the_api_page_with_its_docstring(tmp_path):
    built = build(ROOT, tmp_path)
    assert built.returncode == 0, built.stderr
    page = (tmp_path / "reference" / "python.html").read_text()
    entries = dict(re.findall(r'<h\d id="([\w.]+)"(.*?)(?=<h\d id=|\Z)', page, re.DOTALL))
    described = {name for name, html in entries.items() if re.search(r'class="doc doc-contents[^>]*>\s*<p>', html)}

    lines = re.findall(r"^(\w+)((?:\.\w+|\(\))*)$", (DATA / "public.txt").read_text(), re.MULTILINE)
    names = {first + rest for first, rest in lines if first in (*unpoison.__all__, "langgraph")}
    assert {"connect", "Step.set", "Report.kept", "Swarm.redo().failed", "langgraph.attach"} <= names
    assert {entry_of(name) for name in names} - described == set()


def test_a_broken_link_fails_the_build(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    (tmp_path / "docs" / "reference" / "python.md").write_text("[a](nowhere.md) [b](commands.md#nothing)")
    built = build(tmp_path, tmp_path / "site")
    assert built.returncode == 1
    assert re.search(r"WARNING.*nowhere\.md", built.stderr)
    assert re.search(r"WARNING.*#nothing", built.stderr)
