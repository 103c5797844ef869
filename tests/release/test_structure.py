"""Rules for the source that the linters cannot check."""

import ast
import graphlib
import tomllib

import grimp

from support.paths import ROOT

SDK = ROOT / "src" / "unpoison" / "sdk"
PACKAGES = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
# A search's filter must mean what it does in LangGraph's own Store, and no public function applies one to a value.
UNAVOIDABLE = ["unpoison/langgraph/items.py: langgraph.store.memory._compare_values"]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def nodes(path):
    return ast.walk(ast.parse(path.read_text()))


def members(kind):
    """The names that a class defines, in its body or on `self`."""
    for node in ast.walk(kind):
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store())
            ):
                yield name


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "unpoison.sdk.step" in imports["unpoison"], "imports that are only for type checking must count"
    graphlib.TopologicalSorter(imports).prepare()  # Raises an error that lists the circle.


def test_the_sdk_uses_no_private_member_but_its_own():
    found = [node for path in SDK.rglob("*.py") for node in nodes(path)]
    used = {node.attr for node in found if isinstance(node, ast.Attribute) and is_private(node.attr)}
    defined = {name for node in found if isinstance(node, ast.ClassDef) for name in members(node)}
    assert "_store" in used
    assert used - defined == set()


def test_no_private_name_is_imported_from_another_package():
    paths = {
        path: path.relative_to(top) for top in (ROOT / "src", *ROOT.glob("services/*")) for path in top.rglob("*.py")
    }
    assert SDK / "step.py" in paths
    assert [
        f"{relative}: {node.module}.{alias.name}"
        for path, relative in paths.items()
        for node in nodes(path)
        if isinstance(node, ast.ImportFrom) and not node.level
        for alias in node.names
        if is_private(alias.name)
        and ".".join(relative.parent.parts) not in (node.module, node.module.rpartition(".")[0])
    ] == UNAVOIDABLE
