"""How poison spread, drawn in Mermaid or DOT. Agents' text can never be more than a label."""

from collections.abc import Callable, Iterator, Sequence

from unpoison.core.plans import Removal

_LABEL_CHARACTERS = 60


def _edges(steps: Sequence[Removal]) -> Iterator[tuple[int, int, str]]:
    numbers = {step.id: number for number, step in reversed(list(enumerate(steps)))}
    for number, step in enumerate(steps):
        if step.source in numbers:
            yield numbers[step.source], number, f"read {step.through[1]}" if step.through else step.cause


def _label(text: str, escape: Callable[[str], str]) -> str:
    short = text if len(text) <= _LABEL_CHARACTERS else text[: _LABEL_CHARACTERS - 3] + "..."
    return "".join(
        char if char.isalnum() or char in " ./_-" else escape(char) if char.isprintable() else "?" for char in short
    )


def _lines(step: Removal) -> tuple[str, str]:
    return step.id, f"{step.agent} {step.name or ''} in {step.partition}".replace("  in", " in")


def mermaid(steps: Sequence[Removal]) -> str:
    def label(text: str) -> str:
        return _label(text, lambda char: f"#{ord(char)};")

    lines = ["flowchart LR", "  classDef poison fill:#fdd,stroke:#c00"]
    for number, step in enumerate(steps):
        lines.append(f'  n{number}["{"<br>".join(map(label, _lines(step)))}"]' + ":::poison" * (step.cause == "named"))
    lines += [f'  n{source} -->|"{label(text)}"| n{target}' for source, target, text in _edges(steps)]
    return "\n".join(lines) + "\n"


def dot(steps: Sequence[Removal]) -> str:
    def label(text: str) -> str:
        return _label(text, lambda char: f"&#{ord(char)};" if char in "&<>" else "\\" * (char in '"\\') + char)

    lines = ["digraph poison {", "  rankdir=LR;", "  node [shape=box];"]
    for number, step in enumerate(steps):
        text = "\\n".join(map(label, _lines(step)))
        lines.append(f'  n{number} [label="{text}"' + ", color=red" * (step.cause == "named") + "];")
    lines += [f'  n{source} -> n{target} [label="{label(text)}"];' for source, target, text in _edges(steps)]
    return "\n".join([*lines, "}"]) + "\n"
