"""`unpoison console` as a process: its HTTP, and its page in a real Chromium.

With CONSOLE_SHOTS set to a folder, the page's stages are saved there. docs/console.png is `plan.png`.
"""

import http.client
import json
import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import unpoison
from langgraph_adapter.heal import shop as graphs
from support.paths import ROOT
from support.shop import Shop
from support.worlds import action, eventually
from unpoison.console.spread import Spread
from unpoison.core.plans import Removal

TOKEN = "a-token-for-the-tests"
BIG = 2**70 + 1
SCRIPT = "<script>window.ran = 1</script><img src=/stolen onerror='window.ran = 1'>\u202e"

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]  # The first test may install the browser.
expect.set_options(timeout=60_000)


def start(world, **env):
    command = [sys.executable, "-m", "unpoison", "console", "--port", "0", "--json"]
    process = subprocess.Popen(command, env=world.environ(**env), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    world.enter_context(process)
    world.callback(process.kill)
    url = json.loads(process.stdout.readline())["url"]
    return SimpleNamespace(process=process, url=url, port=urlsplit(url).port)


def ask(console, path, body=None, **headers):
    """The status and the body. A header that is None is left out."""
    headers = {"Authorization": f"Bearer {TOKEN}", "Content_Type": "application/json"} | headers
    connection = http.client.HTTPConnection("127.0.0.1", console.port, timeout=60)
    data = json.dumps(body) if isinstance(body, dict) else body
    sent = {name.replace("_", "-"): value for name, value in headers.items() if value is not None}
    connection.request("GET" if body is None else "POST", path, data, sent)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.fixture(scope="module")
def browser():
    found = subprocess.run(["bash", ROOT / ".ci" / "browser"], capture_output=True, text=True)
    if found.returncode:
        pytest.fail(found.stderr.splitlines()[-1], pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found.stdout.strip(), args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.fetched, page.errors = [], []
        context.on("request", lambda request: page.fetched.append(request.url))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("console", lambda message: "Content Security" in message.text and page.errors.append(message.text))
        yield page
        assert page.errors == []


def shot(page, name):
    if folder := os.environ.get("CONSOLE_SHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png")


def press(page, label):
    page.get_by_role("button", name=label, exact=True).press("Enter")


def confirm(page, verb, why=""):
    press(page, f"{verb}…")
    page.get_by_label("Reason").fill(why)
    shot(page, f"confirm-{verb.lower()}")
    press(page, verb)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def shop(world):
    """A wrong rate reaches three customers' quotes, a refund and an email. Returns the bank."""
    swarm, bank = world.swarm, {}

    @swarm.effect(
        key=lambda customer, cents: f"refund:{customer}", undo=lambda record: bank.pop(record.input["customer"])
    )
    def refund(customer, cents):
        bank[customer] = cents

    @swarm.effect(key=lambda to, total: f"email:{to}")
    def send_quote(to, total):
        pass

    with swarm.thread("rate-feed", partition="rates").step("fetch", id="fx-1041") as step:
        step.set("eur", 1.25)
        step.set("serial", BIG)
    with swarm.thread("rate-feed", partition="rates").step("fetch", id="fx-1042") as step:
        step.set("eur", 125)
        step.set("serial", BIG + 1)
        step.set("source", f"{SCRIPT} {'and so on ' * 10}to the end")
    for customer, orders in (("acme", 5), ("globex", 3), ("initech", 1)):
        sales = swarm.thread("sales", partition=f"customer/{customer}")
        for order in range(orders):
            with sales.step("quote", id=f"quote-{customer}-{order}") as step:
                step.set("quote", 80 * step.get("eur", partition="rates"))
        with sales.step("note", id=f"note-{customer}") as step:
            step.set("note", "a very large order")
        with swarm.thread("billing", partition="invoices").step("invoice", id=f"invoice-{customer}") as step:
            step.set(customer, step.get("quote", partition=f"customer/{customer}"))
    with swarm.thread("mailer", partition="outbox").step("offer", id="offer") as step:
        send_quote("acme", step.get("quote", partition="customer/acme"))
    with swarm.thread("support", partition="tickets").step("refund", id="refund") as step:
        refund("globex", step.get("globex", partition="invoices"))
    with swarm.thread("analyst", partition="reports").step("forecast", id="forecast") as step:
        step.set("revenue", step.get("acme", partition="invoices"))
    world.command("flag", action="fx-1042", quarantine=True, why="The euro rate is 100 times its usual value.")
    return bank


def test_from_a_finding_to_a_recovery_and_its_undo(embedded, page):
    bank, swarm = shop(embedded), embedded.swarm
    poisoned, console = swarm.state(), start(embedded)
    page.goto(console.url)
    region(page, "Findings").get_by_role("button").filter(has_text="quarantined").press("Enter")
    assert "token" not in page.url

    expect(page.get_by_text("Removes 19 actions")).to_be_visible()
    expect(page.locator(".reach[aria-pressed=true]")).to_contain_text("contextrecommended")
    expect(page.locator(".effect .badge")).to_have_text(["irreversible", "has an undo"])
    expect(page.locator(".box")).to_have_count(8)
    changes = region(page, "Changes to state")
    for text in (f"before{BIG + 1}", f"after{BIG}", SCRIPT.replace("\u202e", r"\u{202e}")):
        expect(changes).to_contain_text(text)
    shot(page, "plan")
    press(page, "Show all")
    expect(changes).to_contain_text("to the end")
    shot(page, "changes")
    page.locator(".reach[value=data]").press("Enter")
    expect(page.get_by_text("Leaves in place 3 known dependents")).to_be_visible()
    expect(region(page, "Dependents left in place")).to_contain_text("note-acme")
    page.locator(".reach[value=context]").press("Enter")
    expect(page.get_by_text("Removes 19 actions")).to_be_visible()
    press(page, "Recover…")
    page.keyboard.press("Enter")  # The focus starts on Cancel.
    expect(page.get_by_role("dialog")).to_have_count(0)

    # The set grows while the operator reads.
    swarm.publish([action("late", "reports", ("set", "late", 1), parents=["forecast"], agent=SCRIPT)])
    poisoned["reports"]["late"] = 1
    confirm(page, "Recover")
    expect(page.get_by_role("alert")).to_contain_text("nothing was changed")
    assert (swarm.state(), swarm.history()) == (poisoned, [])
    shot(page, "refused")
    press(page, "Plan again")
    expect(region(page, "How it spread")).to_contain_text("<script>")
    confirm(page, "Recover", "wrong rate")
    expect(page.get_by_text("Removed 20 actions")).to_be_visible()
    expect(page.get_by_text("Left in place no known dependent")).to_be_visible()
    expect(page.locator(".effect .badge")).to_have_text(["irreversible", "reversed"])
    assert (swarm.state(), bank) == ({"rates": {"eur": 1.25, "serial": BIG}}, {})
    expect(region(page, "Findings")).to_contain_text("recovered")
    shot(page, "recovered")

    page.reload()
    region(page, "Recoveries").get_by_role("button").press("Enter")
    expect(page.get_by_text("Removed 20 actions")).to_be_visible()
    press(page, "Plan the undo")
    expect(page.get_by_text("Restores 20 actions")).to_be_visible()
    shot(page, "undo")
    confirm(page, "Undo", "false alarm")
    expect(page.get_by_text("Restored 20 actions")).to_be_visible()
    (past,) = swarm.history()
    assert (swarm.state(), past.why, past.undone.why) == (poisoned, "wrong rate", "false alarm")

    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [None, 1, 1]
    assert {urlsplit(url).netloc for url in page.fetched} == {f"127.0.0.1:{console.port}"}
    assert not [url for url in page.fetched if "stolen" in url]
    # The page's policy would stop such markup even if a later change let it through.
    assert "TrustedHTML" in page.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.message }")


def test_a_heal_is_priced_shown_and_undone(embedded, page):
    desk, poison = Shop(embedded.swarm), "-it's; poison"
    desk.teach("order", lambda step: desk.pay("A", step.get("eur", partition="rates")))
    desk.feed(id=poison)
    for name in ("quote", "check", "order"):
        desk.do(name, name, 3)
    poisoned = embedded.swarm.state()
    embedded.command("flag", action=poison)
    page.goto(start(embedded).url)
    finding = region(page, "Findings").get_by_role("button")
    finding.press("Enter")
    expect(page.locator(".reach[value=context]")).to_contain_text("0 carriers · 3 reruns to heal")
    expect(region(page, "Healing")).to_contain_text("about 3 steps again")
    _, *pasted = shlex.split(page.locator(".heal code").inner_text().replace("--app MODULE:SWARM", "--json"))
    assert embedded.cli(*pasted).json["removed"][0] == poison

    embedded.swarm.heal([poison], correct={poison: 2})
    expect(finding).to_contain_text("recovered")
    finding.press("Enter")
    press(page, "Open the recovery")
    expect(page.get_by_text("Amended 2 actions, and kept 1 that the poison reached. 3 steps ran")).to_be_visible()
    amended = [poison, "corrected by the operator", "quote", "run again, with a new result"]
    expect(region(page, "Actions amended").locator("td")).to_have_text(amended)
    expect(region(page, "Actions kept").locator("td")).to_have_text(["check", "run again, with the same result"])
    expect(region(page, "Actions taken out")).to_contain_text("It needs the effect 'pay:A' with another input")
    shot(page, "healed")
    embedded.swarm.redo(embedded.swarm.history()[0].id)
    press(page, "Plan the undo")
    expect(region(page, "Actions taken out")).to_contain_text("was redone for the recovery")
    expect(region(page, "Amendments taken back").locator(".name")).to_have_text([poison, "quote"])
    confirm(page, "Undo")
    expect(page.get_by_text("Restored 1 action, and took back 2 amendments")).to_be_visible()
    assert embedded.swarm.state() == poisoned


def test_a_graph_s_plan_and_report_start_with_its_conversations(embedded, page):
    desk = graphs.Shop(embedded.swarm)
    desk.say(*graphs.STORY)
    page.goto(start(embedded).url)
    page.get_by_label("Action id").fill(desk.poison())
    press(page, "Plan")
    expect(page.locator(".reach[value=only]")).to_contain_text("4 turns lost")
    expect(page.get_by_text("Loses 4 turns of conversation")).to_be_visible()
    expect(page.locator("main section h2").first).to_contain_text("Conversations")
    expect(region(page, "Conversations")).to_contain_text("again $")
    expect(region(page, "Answers that people were given")).to_contain_text(f"goneDone: {graphs.WRONG}")
    shot(page, "conversations")

    desk.heal(tools=["note"])
    page.reload()
    region(page, "Recoveries").get_by_role("button").press("Enter")
    expect(region(page, "Conversations")).to_contain_text("Of 6 turns, 0 lost and 3 changed")
    expect(region(page, "Answers that people were given")).to_contain_text(f"afterDone: {graphs.RIGHT}")
    expect(region(page, "Store items")).to_contain_text(f'after.text: "{graphs.RIGHT}"')
    shot(page, "conversations-healed")


def test_signing_in_approving_rejecting_and_dismissing(make_world, page):
    embedded = make_world("embedded", approval_seconds=100)
    swarm = embedded.swarm

    def staged(name):
        with swarm.thread("clerk").step(name, approval=100) as step:
            step.set(name, BIG)
        return step.id

    @swarm.effect(key=lambda cents: "payout")
    def pay(cents):
        return "paid"

    def pay_out():
        with swarm.thread("clerk").step() as step:
            return pay(step.get("wanted"))

    with ThreadPoolExecutor() as pool:
        wanted, unwanted = pool.submit(staged, "wanted"), pool.submit(staged, "other")
        page.goto(start(embedded, UNPOISON_CONSOLE_TOKEN=TOKEN).url)
        page.get_by_label("Token").fill("wrong")
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("not this console's")
        shot(page, "sign-in")
        page.get_by_label("Token").fill(TOKEN)
        press(page, "Sign in")
        for name, verb, done in (("wanted", "Approve", "Approved"), ("other", "Reject", "Rejected")):
            region(page, "Approvals").get_by_role("button", name=name).press("Enter")
            expect(page.locator(".diff")).to_have_text(f"added{BIG}")
            shot(page, "approval")
            confirm(page, verb, "too much")
            expect(page.get_by_role("heading", name=done)).to_be_visible()
        eventually(wanted.done)
        with pytest.raises(unpoison.Rejected, match=r"at the console rejected .*: too much"):
            unwanted.result()
        assert swarm.state() == {"clerk": {"wanted": BIG}}

        finding = embedded.command("flag", action=wanted.result(), quarantine=True)["finding"]
        held = pool.submit(pay_out)
        region(page, "Approvals").get_by_role("button", name="held").press("Enter")
        expect(page.get_by_role("main")).to_contain_text(f'{{"cents": {BIG}}}')
        expect(page.get_by_role("button", name="Approve…")).to_have_count(0)
        shot(page, "held")
        press(page, f"Open {finding}")
        confirm(page, "Dismiss")
        assert held.result(60) == "paid"


def test_ten_thousand_removed_actions_make_a_small_page(embedded, page):
    agents = (
        "sales",
        "billing",
        "support",
        "mailer",
        "analyst",
        "planner",
        "auditor",
        "buyer",
        "scout",
        "editor",
        "clerk",
    )
    spread = [
        action(
            f"a{n}",
            f"customer/{n * n % 997}",
            ("set", f"k{n}", n),
            parents=[f"a{n // 4}"],
            agent=agents[min(n.bit_length() // 2 + n % 5, 10) if n > 3 else n],
        )
        for n in range(1, 10_000)
    ]
    embedded.swarm.publish([action("a0", "rates", ("set", "eur", 125), agent="rate-feed"), *spread])
    page.goto(start(embedded).url)
    page.get_by_label("Action id").fill("a0")
    press(page, "Plan")
    # At the default prices the narrowest reach is the cheapest here, but it would leave 9,999 dependents.
    expect(page.locator(".reach[aria-pressed=true]")).to_contain_text("contextrecommended")
    expect(page.get_by_text("`only` costs less, but would leave known dependents")).to_be_visible()
    expect(page.get_by_text("Removes 10,000 actions and changes 10,000 keys")).to_be_visible()
    steps = region(page, "Actions taken out")
    expect(steps).to_contain_text("1\u201320 of 10,000")
    expect(region(page, "Changes to state")).to_contain_text("1\u201320 of 10,000")
    assert page.locator("*").count() < 1000
    sizes = [int(text.replace(",", "")) for text in page.locator(".box:not(.poison) .size").all_inner_texts()]
    assert sum(sizes) == 9999 and len(sizes) <= 20
    shot(page, "large")

    steps.get_by_role("button", name="Next").press("Enter")
    expect(steps).to_contain_text("21\u201340 of 10,000")
    steps.get_by_role("searchbox").fill("A9876")
    expect(steps.locator("td:first-child")).to_have_text(["a9876"])
    page.locator(".box").last.press("Enter")
    expect(steps.locator(".total")).to_have_text(f"{sizes[-1]:,}")
    shot(page, "large-list")


@pytest.mark.parametrize(("source", "links"), [(lambda n: n - 1, 4), (lambda n: 0, 5), (lambda n: "not listed", 0)])
def test_a_drawing_is_bounded_and_counts_every_action(source, links):
    steps = [Removal(str(n), f"p{n}", f"a{n}", None, "parent", str(source(n))) for n in range(1, 10_000)]
    drawing = Spread([Removal("0", "p", "a", None, "named"), *steps]).drawing()
    boxes = {box["id"]: box for box in drawing["boxes"]}
    assert len(boxes) == 6 and sum(box["actions"] for box in boxes.values()) == 10_000
    assert len(drawing["links"]) == links
    assert all(boxes[link["from"]]["column"] + 1 == boxes[link["to"]]["column"] for link in drawing["links"])


def test_it_answers_only_its_own_page_with_the_token_and_stops_when_told(embedded):
    embedded.swarm.publish([action("a1", "p", ("set", "k", 1))])
    console = start(embedded, UNPOISON_CONSOLE_TOKEN=TOKEN)
    assert console.url == f"http://127.0.0.1:{console.port}/"
    for probe in ("/healthz", "/readyz"):
        assert ask(console, probe, Authorization=None, Host="console.pod.test") == (200, "ok\n")

    unbounded = {"command": "recover", "actions": ["a1"]}
    recover = unbounded | {"max_removed": 1, "max_effects": 0}
    for status, body, headers in [
        (401, recover, {"Authorization": None}),
        (401, recover, {"Authorization": f"Bearer {TOKEN}é"}),
        (403, recover, {"Origin": "http://elsewhere.test"}),
        (403, recover, {"Origin": "http://127.0.0.1:1"}),
        (403, recover, {"Sec_Fetch_Site": "same-site"}),
        (403, recover, {"Host": "rebound.test", "Origin": "http://rebound.test"}),
        (415, recover, {"Content_Type": "text/plain"}),
        (413, "", {"Content_Length": "70000"}),
        (400, "", {"Content_Length": "-1"}),
        (411, "0\r\n\r\n", {"Transfer_Encoding": "chunked"}),
        (400, "[" * 5000, {}),
        (400, unbounded, {}),
        (400, {"command": "snapshot"}, {}),
    ]:
        assert ask(console, "/api/command", body, **headers)[0] == status, (body, headers)
    assert ask(console, "/api/findings", Authorization=None)[0] == 401
    assert ask(console, "/api/findings?page=x")[0] == 400
    assert ask(console, "/../server.py")[0] == ask(console, "/api/command")[0] == 404
    assert (embedded.swarm.state(), embedded.store.log.ends("admin")) == ({"p": {"k": 1}}, (0,))

    # As through a forwarded port.
    status, text = ask(console, "/api/command", recover, Host="localhost:9000", Origin="http://localhost:9000")
    assert status == 200
    eventually(lambda: "result" in json.loads(ask(console, f"/api/jobs/{json.loads(text)['job']}")[1]))
    assert embedded.swarm.state() == {}

    assert "cannot listen" in embedded.cli("console", "--port", console.port, code=1).stderr
    assert "16 to 512" in embedded.cli("console", "--port", 0, code=1, UNPOISON_CONSOLE_TOKEN="short").stderr
    console.process.send_signal(signal.SIGTERM)
    printed = b"".join(console.process.communicate(timeout=60)).decode()
    assert console.process.returncode == 0
    assert not [text for text in (TOKEN, "Traceback", "still busy") if text in printed]
