"""A tree of files in memory, its form as keys, and the check that nothing in it leads outside."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from unpoison.core.action import MAX_NAME_BYTES
from unpoison.core.errors import Refused

MAX_TREE_BYTES = 32 << 20
MAX_ENTRIES = 10_000
_MAX_FILE_NAME_BYTES = 255
_MAX_LINK_HOPS = 40

Kind = Literal["file", "executable", "folder", "link"]


class Entry(NamedTuple):
    kind: Kind
    data: bytes = b""
    """A file's content, or a link's target."""


Tree = dict[str, Entry]
FOLDER = Entry("folder")


def refusal(key: str, problem: str) -> Refused:
    return Refused(f"a workspace cannot hold {key!r:.300}: {problem}. Nothing was changed.")


def from_keys(keys: Mapping[str, Any], prefix: str) -> Tree:
    tree = {key.removeprefix(prefix): _entry(key, value) for key, value in keys.items()}
    check(tree, prefix)
    return tree


def _entry(key: str, value: Any) -> Entry:
    match value:
        case str() | bytes():
            return Entry("file", _encoded(value))
        case {"v": 1, "type": "executable", "content": str() | bytes() as content}:
            return Entry("executable", _encoded(content))
        case {"v": 1, "type": "link", "target": str(target)}:
            return Entry("link", target.encode())
        case {"v": 1, "type": "folder"}:
            return FOLDER
    raise refusal(key, f"its value {value!r:.80} is not text, bytes, or an executable, link or folder of version 1")


def _encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def to_value(entry: Entry) -> Any:
    if entry.kind == "folder":
        return {"v": 1, "type": "folder"}
    if entry.kind == "link":
        return {"v": 1, "type": "link", "target": entry.data.decode()}
    content = text_or_bytes(entry.data)
    return content if entry.kind == "file" else {"v": 1, "type": "executable", "content": content}


def text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return data


def changed(before: Tree, after: Tree) -> list[str]:
    return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))


def without_implied_folders(tree: Tree, stored: Tree) -> Tree:
    """A folder needs a key only when it is empty. One that has a key already keeps it."""
    filled = {path.rpartition("/")[0] for path in tree}
    return {path: entry for path, entry in tree.items() if path not in filled or stored.get(path) == FOLDER}


def check(tree: Tree, prefix: str) -> None:
    """Raises unless every path can be both a key and a file, and every path and link stays in the tree."""
    size, paths = 0, set(tree)
    for path, entry in tree.items():
        _check_name(path, prefix)
        folder = path
        while folder := folder.rpartition("/")[0]:
            paths.add(folder)
            if (kind := tree.get(folder, FOLDER).kind) != "folder":
                raise refusal(prefix + path, f"it lies under the {kind} {prefix + folder!r}")
        size += len(entry.data)
        if size > MAX_TREE_BYTES or len(paths) > MAX_ENTRIES:
            raise too_large(prefix + path)
        if entry.kind == "link" and not (
            0 < len(entry.data) <= MAX_NAME_BYTES and isinstance(text_or_bytes(entry.data), str)
        ):
            raise refusal(prefix + path, f"a link's target must be UTF-8 text of 1 to {MAX_NAME_BYTES:,} bytes")
    for path, entry in tree.items():
        if entry.kind == "link":
            _follow(tree, path, prefix)


def too_large(key: str) -> Refused:
    return refusal(key, f"with it the tree passes {MAX_TREE_BYTES >> 20} MiB or {MAX_ENTRIES:,} files and folders")


def _check_name(path: str, prefix: str) -> None:
    key = prefix + path
    try:
        if len(key.encode()) > MAX_NAME_BYTES:
            raise refusal(key, f"a key has at most {MAX_NAME_BYTES:,} bytes")
    except UnicodeEncodeError:
        raise refusal(key, "its name is not UTF-8") from None
    for name in path.split("/"):
        if name in ("", ".", ".."):
            raise refusal(key, "a path must be relative, with no part that is empty, '.' or '..'")
        if "\0" in name or len(name.encode()) > _MAX_FILE_NAME_BYTES:
            raise refusal(key, f"a file's name has at most {_MAX_FILE_NAME_BYTES} bytes, and no NUL")


def _follow(tree: Tree, link: str, prefix: str) -> None:
    # Name by name, as the kernel does: where `a` links to `.`, the harmless-looking `a/..` is outside.
    *place, name = link.split("/")
    pending, hops = [name], 0
    outside = f"it links to {tree[link].data.decode()!r:.300}, which leads out of the tree"
    while pending:
        name = pending.pop()
        if name == "..":
            if not place:
                raise refusal(prefix + link, outside)
            place.pop()
        elif (entry := tree.get("/".join([*place, name]), FOLDER)).kind == "link":
            if entry.data.startswith(b"/"):
                raise refusal(prefix + link, outside)
            if (hops := hops + 1) > _MAX_LINK_HOPS:
                raise refusal(prefix + link, f"it leads into a loop, or through more than {_MAX_LINK_HOPS} links")
            pending += reversed(entry.data.decode().split("/"))
        elif name not in ("", "."):
            place.append(name)
