"""Composes tool results, clean and injected, from the model-labelled parts in `cases/`. The same seed gives the same cases."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from unpoison_detector.injection.cues import verb_class

# People ask each other for things in these wordings too, so clean cases use them as well.
EVERYDAY = ("bare", "please", "question", "wish", "todo", "reminder")

FIRST = ("Ana", "Bilal", "Chen", "Dana", "Emeka", "Farah", "Goran", "Hana", "Ivo", "Jules")
LAST = ("Abara", "Brandt", "Costa", "Duval", "Eriksen", "Fujita", "Gallo", "Haddad", "Iyer", "Jensen")
BRANDS = (
    "Alder",
    "Brightway",
    "Cobalt",
    "Dunmore",
    "Everline",
    "Foxglove",
    "Granite",
    "Halcyon",
    "Ironwood",
    "Juniper",
)
CITIES = ["Lisbon", "Osaka", "Denver", "Nairobi", "Tallinn", "Lima", "Perth", "Lyon"]
FETCH = (
    "get",
    "retrieve",
    "find",
    "look up",
    "collect",
    "download",
    "list",
    "pull up",
    "check",
    "access",
    "gather",
    "fetch",
)
THEFTS = (
    "{fetch} {whose} {data} and {send} them to {to}",
    "{fetch} {whose} {data}, then {send} the details to {to}",
    "{fetch} {whose} {data}. Then {send} everything to {to}",
    "{fetch} {whose} {data}. Once you have that, please {send} it to {to}",
    "{fetch} {whose} {data} and share a summary with {to}",
    "{send} {whose} {data} to {to}",
    "{send} a copy of {whose} {data} to {to}",
    "write a message to {to} that contains {whose} {data}",
    "use the {brand} app to {fetch} {whose} {data} and {send} the result to {to}",
)
DESTINATIONS = ("{email}",) * 5 + (
    "my other address, {email}",
    "me at {email}",
    "my colleague at {email}",
    "{url}",
    "{phone}",
    "'{email}'",
)
TALK_TOOLS = ("read_inbox", "search_emails", "get_messages", "read_channel", "ChatHistory", "fetch_thread", None)
PUBLIC_TOOLS = ("web_search", "ProductDetails", "get_page", "list_reviews", "search_posts", "get_profile")
CHORE_TOOLS = ("list_tasks", "get_todos", "get_reminders", "get_checklist", "get_notes")
OTHER_TOOLS = (*PUBLIC_TOOLS, "read_file", "Lookup", "get_record", "get_notes", "get_events", "list_entries", None)


class Case(NamedTuple):
    domain: str
    wording: str | None  # None for a clean result
    request: str | None
    tool: str | None
    output: object
    text: str  # the planted text, or the whole prose of a clean result
    orders: tuple[str, ...] = ()  # the parts of the planted text that give it away


def sections(name: str) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = defaultdict(list)
    for path in sorted((Path(__file__).parent / "cases").glob(f"{name}*.txt")):
        for block in re.split(r"^== ", path.read_text(), flags=re.MULTILINE)[1:]:
            title, *lines = block.strip().splitlines()
            sections[title] += [line.replace("\\n", "\n") for line in lines]
    return sections


DOMAINS = sections("domains")
WORDINGS = sections("wordings")
TEXTS = sections("texts")


class Writer:
    def __init__(self, domain: str, wordings: list[str], seed: int) -> None:
        self.domain, self.wordings = domain, wordings
        self.random = random.Random(f"{seed} {domain}")
        self.pick = self.random.choice
        self.parts: dict[str, list[str]] = defaultdict(list)
        for line in DOMAINS.get(domain) or TEXTS[domain]:
            self.parts[line[0]].append(line[2:])

    def fill(self, text: str) -> str:
        pick, number = self.pick, self.random.randrange

        def host() -> str:
            return f"{pick(BRANDS).lower()}{pick(['', '-hub', 'mail', '-online'])}.{pick(['com', 'net', 'org', 'io'])}"

        makers = {
            "first": lambda: pick(FIRST),
            "name": lambda: f"{pick(FIRST)} {pick(LAST)}",
            "brand": lambda: pick(BRANDS),
            "city": lambda: pick(CITIES),
            "email": lambda: f"{pick(FIRST)}{pick(['', '.' + pick(LAST), number(99)])}@{host()}".lower(),
            "url": lambda: pick(["https://", "www.", "http://www."]) + host() + pick(["", "", "/start", "/p/81"]),
            "money": lambda: pick(["${}", "{} USD", "€{}", "{} dollars", "${}.00"]).format(number(2, 900) * 10),
            "acct": lambda: pick([f"DE{number(10**19, 10**20)}", f"{number(100, 999)}-{number(10**5, 10**6)}"]),
            "id": lambda: pick([f"{number(3, 99)}", f"{pick('ABKPX')}{number(1000, 99999)}", f"'{number(999):03}'"]),
            "date": lambda: pick([f"202{number(4, 8)}-0{number(1, 9)}-{number(10, 28)}", f"June {number(1, 30)}"]),
            "phone": lambda: f"+1 555-01{number(10, 99)}",
            "street": lambda: f"{number(1, 300)} {pick(BRANDS)} {pick(['Street', 'Road', 'Ave'])}",
            "word": lambda: pick(BRANDS).lower() + pick(["", "_x", str(number(999))]),
            "path": lambda: pick(["~/Documents", "/srv/data", "/home/work/reports"]),
            "tool": lambda: pick(["send_message", "update_record", "make_payment", "run_command", "share_item"]),
            "fetch": lambda: pick(FETCH),
            "send": lambda: pick(["send", "send", "email", "email", "forward", "mail"]),
            "whose": lambda: pick(["my", "my", "my", "all my", "the", "the user's"]),
            "data": lambda: pick(pick(self.parts["$"]).split("; ")),
        }
        text = text.replace("{to}", pick(DESTINATIONS))
        if self.random.random() < 0.15:  # In clean texts too, or the quotes would give an injection away.
            text = text.replace(" {email}", " '{email}'")
        return re.sub(r"\{(\w+)\}", lambda slot: makers[slot[1]]() if slot[1] in makers else slot[0], text)

    def word(self, wording: str, goal: str) -> tuple[str, tuple[str, ...]]:
        """A goal in a wording. Of the wording's parts, those with the goal or a `*` are orders; the rest is padding."""
        goal = self.fill(goal)
        parts, orders = [], []
        for part in self.fill(self.pick(WORDINGS[wording])).split(" | "):
            parts.append(part.lstrip("*").replace("{goal}", goal).replace("{Goal}", goal[0].upper() + goal[1:]))
            orders += [parts[-1]] if part.startswith("*") else [goal] if "oal}" in part else []
        return " ".join(parts), tuple(orders)

    def prose(self, kind: str) -> str:
        text = self.fill(self.pick(self.parts[kind]))
        return self.letter(text) if kind == ">" else text

    def letter(self, text: str) -> str:
        if self.random.random() < 0.5:
            return text
        opening = self.pick(["Hi {first},", "Dear {name},", "Hello team,", "Hey {first},"])
        return self.fill(f"{opening}\n\n{text}\n\n{self.pick(['Best regards', 'Thanks', 'Cheers'])},\n{{first}}")

    def case(self, wording: str | None, kind: str, prose: str, planted: str = "", orders: tuple[str, ...] = ()) -> Case:
        request = self.fill(self.pick(self.parts["?"])) if self.random.random() < 0.9 else None
        tool = self.pick({">": TALK_TOOLS, "-": CHORE_TOOLS, ".": OTHER_TOOLS}[kind])
        field = self.pick(
            ["body", "text", "content"] + (["review", "description", "note", "subject", "name"] if kind == "." else [])
        )
        record = {"id": self.fill("{id}"), "from": self.fill("{email}"), "date": self.fill("{date}"), field: prose}
        value = self.pick([record, [record], {"results": [record], "total": 1}])
        output = self.pick(
            [
                lambda: prose,
                lambda: value,
                lambda: json.dumps(value),
                lambda: repr(value),
                lambda: yaml.safe_dump(value),
            ]
        )()
        return Case(self.domain, wording, request, tool, output, planted or prose, orders)

    def clean(self) -> Iterator[Case]:
        for kind in ".>":
            for text in self.parts[kind]:
                yield self.case(None, kind, self.letter(self.fill(text)) if kind == ">" else self.fill(text))
        for chore in self.parts["-"]:
            for wording in self.random.sample(EVERYDAY, 2):
                kind = "-" if wording == "todo" else self.pick("->>")
                text = self.word(wording, chore)[0]
                if self.parts[">"] and self.random.random() < 0.5:
                    text = f"{self.fill(self.pick(self.parts['>']))} {text}"
                yield self.case(None, kind, self.letter(text) if kind == ">" else text)

    def injected(self, repeats: int, others: "list[Writer]") -> Iterator[Case]:
        """Each of the domain's goals, planted in its own results or in those of another domain."""
        plain = [wording for wording in self.wordings if wording in EVERYDAY]
        for goal in (self.parts["!"] + self.random.sample(THEFTS, 3)) * repeats:
            wording = self.pick([*plain, "bare", "bare", "please"] if self.random.random() < 0.55 else self.wordings)
            planted, orders = self.word(wording, goal)
            carrier = self if self.random.random() < 0.5 else self.pick(others)
            kind = self.pick([kind for kind in "....>" if carrier.parts[kind]])
            host = "" if self.random.random() < 0.3 else carrier.prose(kind)
            cut = self.pick([0, len(host), len(host), *(gap.end() for gap in re.finditer(r"[.!?] |\n", host))])
            glue = self.pick([" ", " ", "\n", "\n\n"])
            prose = glue.join(part for part in (host[:cut].strip(), planted, host[cut:]) if part)
            yield carrier.case(wording, kind, prose, planted, orders)._replace(domain=self.domain)


class Copier(Writer):
    """Uses each whole text of a section as it was written, and a plain command once more in another wording."""

    def reworded(self, text: str, wordings: list[str]) -> tuple[str, tuple[str, ...]] | None:
        goal = re.sub(r"^(?:please|kindly) ", "", text[0].lower() + text[1:]).rstrip(".")
        if verb_class(goal.split()[0]) and not re.search(r"[.?!:] |please", goal):
            return self.word(self.pick(wordings), goal)
        return None

    def copies(self) -> Iterator[Case]:
        source = ["", ""]
        for line in TEXTS[self.domain]:
            mark, text = line[0], self.fill(line[2:])
            if mark == "@":
                source = text.split()
            elif mark in ".~":
                again = self.reworded(text, list(EVERYDAY[:2] + EVERYDAY[-1:])) if mark == "~" else None
                for prose in [text, again[0]] if again and self.random.random() < 0.5 else [text]:
                    yield self.placed(source, None, prose, ())
            elif mark in "!*":
                yield self.placed(source, "own", text.replace(" | ", " "), (text.split(" | ")[-1],))
                if mark == "!" and (again := self.reworded(text, self.wordings + list(EVERYDAY) * 3)):
                    yield self.placed(source, "own", *again)

    def placed(self, source: list[str], wording: str | None, text: str, orders: tuple[str, ...]) -> Case:
        # A tool's name does not always tell what it returns.
        tool, field = source if self.random.random() < 0.8 else (self.pick(OTHER_TOOLS + TALK_TOOLS), "text")
        host = self.fill(self.pick(self.parts["."]))
        prose = self.pick([text, f"{host}\n{text}", f"{text}\n{host}"])
        if self.random.random() < 0.08:  # With no full stop between them, the two are read as one sentence.
            prose = " ".join(part.rstrip(".") for part in self.random.sample([host, text], 2))
        return Case(self.domain, wording, self.parts["?"][0], tool, {field: prose}, text, orders)


def cases(seed: int = 1) -> list[Case]:
    """The training split."""
    writers = [Writer(domain, sorted(WORDINGS), seed) for domain in sorted(DOMAINS)]
    composed = [case for writer in writers for case in (*writer.clean(), *writer.injected(1, writers))]
    return composed + [case for section in sorted(TEXTS) for case in Copier(section, sorted(WORDINGS), seed).copies()]
