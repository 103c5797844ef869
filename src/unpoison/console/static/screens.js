// What the main pane shows, and the commands that start there.

import { Unreachable, get, run } from "./api.js";
import { badge, button, confirm, count, field, h, moment, name, notice, number, put, sentence } from "./dom.js";
import { details, diff, healing, irreversible, leftInPlace, reaches, turnsLost } from "./plan.js";

export const TONES = { open: "bad", quarantined: "warn", recovered: "good", dismissed: "calm" };

const main = document.querySelector("main");
let turn = 0;

export function show(...children) {
  put(main, children);
  main.scrollTop = 0;
  main.focus();
  return ++turn;
}

const title = (heading, ...lines) => h("div.title", h("h1", heading), lines.map((line) => line && h("p", line)));
const decision = (summary, ...buttons) => h("div.decision", h("div", summary), h("div.buttons", buttons));

/** Shows `head` and the progress of some work, and then calls `done`, unless the operator has gone elsewhere. */
async function working(head, doing, path, fields, done, ways) {
  const [stage, bar] = [h("span.quiet"), h("progress")];
  const mine = show(head, h("div.card.working", { role: "status" }, h("strong", doing), stage, bar));
  try {
    const result = await run(path, fields, (text, part, total) => {
      put(stage, text && sentence(text), total > 0 && `: ${number(part)} of ${number(total)}`);
      if (total) bar.value = part / total;
      else bar.removeAttribute("value");
    });
    if (mine === turn) done(result);
  } catch (error) {
    const unsure = path === "command" && error instanceof Unreachable && " The command may still take effect: look at the lists before you send it again.";
    const failure = notice("bad", h("strong", `${doing} ended with an error. `), sentence(error.message), unsure);
    if (mine === turn) show(head, failure, h("div.buttons", ways));
    else if (path === "command") main.prepend(failure);
  }
  if (path === "command") dispatchEvent(new Event("commanded"));
}

async function order(head, doing, asking, command, done, ways) {
  const why = await asking;
  if (why !== null) working(head, doing, "command", { ...command(), why }, done, ways);
}

export function showFinding(finding) {
  const head = title(
    [name(finding.action), " by ", h("bdi", finding.agent), " in ", h("bdi", finding.partition), badge(finding.state, TONES[finding.state])],
    [h("bdi", finding.reason), " ", h("span.quiet", `(${finding.check}, score ${finding.score.toFixed(2)})`)],
    finding.decided && finding.decided.why !== finding.reason && finding.decided.why && h("span.quiet", `${finding.decided.by}: ${finding.decided.why}`),
  );
  if (finding.state === "recovered") {
    const by = (ids, deed) => ids.map((id) => decision(["The recovery ", name(id), deed], button("Open the recovery", () => showRecovery({ id }))));
    return show(head, by(finding.held_by, " holds this action out."), by(finding.amended_by, " has amended this action."));
  }
  const asking = () => confirm("Dismiss this finding?", "Dismiss", h("p", "The action stays in state, and effects that wait on this finding go ahead."));
  const dismiss = finding.state !== "dismissed" && button("Dismiss…", () =>
    order(head, "Dismissing", asking(), () => ({ command: "dismiss", finding: finding.id }),
      () => show(title("Dismissed", ["The finding about ", name(finding.action), " is closed."])), dismiss));
  showPlan({ action: finding.action, partition: finding.partition }, head, dismiss);
}

export function showPlan(poison, head = title(["Plan for ", name(poison.action)]), dismiss, reach, choices) {
  const again = button("Plan again", () => showPlan(poison, head, dismiss, reach));
  working(head, "Planning", "plan", { ...poison, reach, priced: Boolean(choices) }, (plan) => {
    reach = plan.reach;
    choices ??= plan.choices;
    const summary = [
      h("strong", `Removes ${count(plan.removed, "action")} and changes ${count(plan.changes, "key")}.`),
      plan.irreversible > 0 && h("strong.alarm", ` ${count(plan.irreversible, "effect")} cannot be taken back.`),
      turnsLost(plan, "Loses"), leftInPlace(plan, "Leaves"),
    ];
    show(
      head, reaches(choices, plan, (wanted) => showPlan(poison, head, dismiss, wanted, choices)), healing(choices),
      decision(summary, dismiss, button("Recover…", () => recover(poison, head, plan, again), "primary")), details(plan),
    );
    if (!plan.choices) main.querySelector(".reach[aria-pressed=true]").focus();
  }, [again, dismiss]);
}

function recover(poison, head, plan, again) {
  const most = h("input", { type: "number", min: plan.removed, value: plan.removed, required: true });
  const reversible = plan.effects - plan.irreversible;
  const asking = confirm(
    `Remove ${count(plan.removed, "action")}, at reach ${plan.reach}?`, "Recover", irreversible(plan),
    turnsLost(plan, "This loses"), leftInPlace(plan, "This leaves"),
    h("p", `This changes ${count(plan.changes, "key")} while agents keep working, and can be undone.`,
      reversible > 0 && ` It also reverses ${count(reversible, "effect")}, which an undo does not run again.`),
    field("Change nothing if the set has gained an effect, or has more actions than", most),
  );
  const command = () => ({
    command: "recover", actions: [poison.action], partition: poison.partition, reach: plan.reach,
    max_removed: most.valueAsNumber, max_effects: plan.effects,
  });
  order(head, "Recovering", asking, command, (report) => showReport(title(["Recovered from ", name(poison.action), badge("done", "good")], ["Recovery ", name(report.recovery)]), report), again);
}

const timing = (report) => h("div.quiet", `It took ${number(report.seconds)} s by ${report.strategy}. The view paused for ${number(report.pause_seconds)} s.`);
const undoButton = (id) => button("Plan the undo", () => showUndo(id));

function showReport(head, report, undone) {
  const revised = report.amended + report.kept > 0;
  const summary = [
    h("strong", `Removed ${count(report.removed, "action")} and changed ${count(report.changes, "key")}, at reach ${report.reach}.`),
    revised && h("div", `Amended ${count(report.amended, "action")}, and kept ${number(report.kept)} that the poison reached.`,
      report.rehearsed > 0 && ` ${count(report.rehearsed, "step")} ran again, in rehearsal.`),
    turnsLost(report, "Lost"),
    leftInPlace(report, "Left") || h("div.quiet", `Left in place no ${revised ? "other " : ""}known dependent of the poison.`),
    timing(report),
  ];
  show(head, decision(summary, !undone && undoButton(report.recovery)), irreversible(report), details(report));
}

export function showRecovery(past) {
  const signed = (verb, one) => [`${verb} ${moment(one.time)} by `, h("bdi", one.by || "an operator"), one.why && [": ", h("bdi", one.why)]];
  const head = title(
    ["Recovery ", name(past.id), past.undone ? badge("undone", "calm") : badge("stands", "good")],
    past.time && signed("Ordered", past), past.undone && signed("Undone", past.undone),
    past.extended > 0 && `It has since taken ${count(past.extended, "late action")} more.`, past.failed && `It left poison: ${past.failed}.`,
  );
  working(head, "Reading the report", "report", { recovery: past.id }, (report) => showReport(head, report, past.undone), !past.undone && undoButton(past.id));
}

const amendments = (plan, verb) => (plan.amended ? `, and ${verb} back ${count(plan.amended, "amendment")}` : "");

function showUndo(recovery) {
  const head = title(["Undo ", name(recovery), "?"], "Its actions come back, the poison among them. Work done since stays.");
  working(head, "Planning", "plan-undo", { recovery }, (plan) => {
    const remarks = [
      plan.removed > 0 && ` It takes out ${count(plan.removed, "action")} of redone work.`,
      plan.effects > 0 && " Effects that were reversed do not run again.",
    ];
    const undo = () => order(
      head, "Undoing", confirm(`Restore ${count(plan.restored, "action")}${amendments(plan, "take")}?`, "Undo", irreversible(plan), h("p", `This changes ${count(plan.changes, "key")}.`, remarks)),
      () => ({ command: "undo", recovery }),
      (report) => show(
        title(["Recovery ", name(recovery), badge("undone", "calm")]),
        decision([h("strong", `Restored ${count(report.restored, "action")}${amendments(report, "took")}. Changed ${count(report.changes, "key")}.`), timing(report)]),
        details(report, true),
      ),
      undoButton(recovery),
    );
    const summary = [h("strong", `Restores ${count(plan.restored, "action")}${amendments(plan, "takes")}. Changes ${count(plan.changes, "key")}.`), h("div.quiet", remarks)];
    show(head, decision(summary, button("Undo…", undo, "primary")), details(plan, true));
  }, undoButton(recovery));
}

const findingLink = (id) => button(`Open ${id}`, () => get("findings", { text: id }).then(
  ({ rows }) => showFinding(rows.find((row) => row.id === id)),
).catch((error) => main.prepend(notice("bad", sentence(error.message)))), "link");

export function showRequest(request) {
  const what = [request.name ? name(request.name) : `A ${request.kind}`, " by ", h("bdi", request.agent)];
  const minutes = Math.max(Math.ceil((request.until - Date.now() / 1000) / 60), 0);
  const head = title([what, !request.reversible && badge("irreversible", "bad")], `This ${request.kind} is dropped in ${count(minutes, "minute")} unless it is let through.`);
  const answer = (verb, doing, done, outcome, style) => button(`${verb}…`, () => order(
    head, doing, confirm(`${verb} this ${request.kind}?`, verb, h("p", outcome)),
    () => ({ command: verb.toLowerCase(), request: request.id }), () => show(title(done, what)),
  ), style);
  const held = request.findings.length
    ? [h("strong", "A quarantine holds it. "), "Dismiss the finding, or recover from it.", request.findings.map(findingLink)]
    : "It waits for the replayer to say whether a quarantine holds it.";
  show(
    head,
    decision(
      request.gate ? held : h("strong", "It waits for a person's answer."),
      answer("Reject", "Rejecting", "Rejected", "It is dropped, and its agent is told your reason."),
      !request.gate && answer("Approve", "Approving", "Approved", request.reversible ? "It goes ahead at once." : "It goes ahead at once, and cannot be taken back.", "primary"),
    ),
    request.key !== null && h("section.card", h("div.heading", h("h2", "The call")), h("div.change", h("div", name(request.key)), h("div.diff", request.input))),
    request.changes.length > 0 && h("section.card", h("div.heading", h("h2", "Changes to state")), request.changes.map((change) => diff(change))),
  );
}
