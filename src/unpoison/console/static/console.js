// The start: the token, and the lists at the side, which keep themselves current.

import { Unauthorized, get, hasToken, keepToken, takeTokenFromLink } from "./api.js";
import { badge, count, field, form, h, moment, name, notice, number, put, sentence } from "./dom.js";
import { paged } from "./paged.js";
import { TONES, show, showFinding, showPlan, showRecovery, showRequest } from "./screens.js";

const POLL_MILLISECONDS = 3000;
const POLLS_A_HISTORY = 5;

const [nav, pulse] = [document.querySelector("nav"), document.querySelector("#pulse")];
let chosen, timer, polls = 0;

function choose(id) {
  chosen = id;
  for (const one of nav.querySelectorAll(".item")) one.ariaCurrent = one.value === id;
}

const items = (open, describe) => (rows) =>
  rows.map((row) => {
    const [heading, mark, ...lines] = describe(row);
    const onclick = () => {
      choose(row.id);
      open(row);
    };
    return h("button.item", { value: row.id, ariaCurrent: row.id === chosen, onclick },
      h("span.line", h("span.cut", heading), mark), lines.map((line) => line && h("span.cut.quiet", line)));
  });

const findings = paged("Findings", "findings", items(showFinding, (one) => [
  name(one.action), badge(one.state, TONES[one.state]), [h("bdi", one.agent), " in ", h("bdi", one.partition), ` · ${one.check}`], one.reason,
]), "Nothing is flagged.");
const requests = paged("Approvals", "requests", items(showRequest, (one) => [
  name(one.name ?? one.id), badge(one.gate ? "held" : "waits", "warn"), [`${one.kind} by `, h("bdi", one.agent)],
]), "Nothing waits.");
const recoveries = paged("Recoveries", "recoveries", items(showRecovery, (one) => [
  name(one.id), one.undone ? badge("undone", "calm") : badge("stands", "good"),
  `${number(one.removed)} removed${one.amended ? `, ${number(one.amended)} amended` : ""}`, moment(one.time), one.why,
]), "None yet.");

const action = h("input", { required: true, placeholder: "Action id", ariaLabel: "Action id" });
const partition = h("input", { placeholder: "Partition, if needed", ariaLabel: "Partition, if the id is in several" });
const planById = () => {
  choose();
  showPlan({ action: action.value, partition: partition.value || null });
};
put(nav, findings.node, requests.node, recoveries.node,
  h("section.lookup", h("div.heading", h("h2", "Plan from an action")), form(planById, action, partition, h("button.plain", "Plan"))));

function signIn() {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const submit = () => {
    keepToken(token.value);
    poll();
  };
  nav.hidden = true;
  put(pulse).className = "";
  show(h("div.card.welcome", h("h1", "Sign in"), hasToken() && notice("bad", "That token is not this console's."),
    h("p.quiet", "Open the link that the console printed, or enter the value of UNPOISON_CONSOLE_TOKEN."),
    form(submit, field("Token", token), h("button.primary", "Sign in"))));
  token.focus();
}

async function enter() {
  put(document.querySelector("#swarm"), (await get("swarm")).name);
  nav.hidden = false;
  polls = 0;
  show(h("div.welcome", h("h1", "Choose a finding"),
    h("p.quiet", "You will see how it spread, and what each reach would remove. Nothing changes until you confirm.")));
}

async function poll() {
  clearTimeout(timer);
  try {
    if (nav.hidden) await enter();
    if (!document.hidden) {
      const [found, asked] = await Promise.all([findings.refresh(), requests.refresh(), polls++ % POLLS_A_HISTORY || recoveries.refresh()]);
      const waiting = [found.waiting && count(found.waiting, "finding"), asked.total && count(asked.total, "approval")].filter(Boolean);
      put(pulse, waiting.length ? `${waiting.join(" and ")} waiting` : "Nothing waits").className = waiting.length ? "warn" : "good";
    }
  } catch (error) {
    if (error instanceof Unauthorized) return signIn();
    put(pulse, `Not current. ${sentence(error.message)}`).className = "bad";
  }
  clearTimeout(timer);
  timer = setTimeout(poll, POLL_MILLISECONDS);
}

addEventListener("commanded", () => {
  polls = 0;
  poll();
});
addEventListener("hashchange", () => takeTokenFromLink() && poll());
takeTokenFromLink();
if (hasToken()) poll();
else signIn();
