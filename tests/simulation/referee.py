"""Holds what happened in a run against the model.

The model wants one order, and shards have none between them. So records are put in order by the committed barriers
that precede them, and then by when they landed. From the product the judge takes only what the design leaves open:
where each round fell, and how much of what slipped through each extension took.
"""

import json

import zstandard

from support.model import APPLIED, DUPLICATE, TAINTED, Action, Model, Moment, Read, exact, without_examples


class Broken(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def expect(promise, found, wanted, what):
    if found != wanted:
        raise Broken(promise, f"{what} is {found}, and must be {wanted}")


def word(verdict):
    return verdict.reason or verdict.status


class _Model(Model):
    """The same answers, sooner."""

    def __init__(self, shard_of):
        super().__init__(shard_of)
        self._contributors = {}

    def contributors(self, read):
        if read not in self._contributors:
            self._contributors[read] = super().contributors(read)
        return self._contributors[read]

    def _due(self, recovery):
        return super()._due(recovery) if self.doubting else frozenset()

    doubting = True
    """Whether a refusal needs explaining. Nothing else in a verdict rests on the whole set."""


class Referee:
    def __init__(self, run):
        self._run, self._witness, self._seen = run, run.witness, run.faults.fired
        self._layout, self._records = run.log.layout, run.log.records["actions"]
        self._model = _Model(self._layout.shard_of)
        self._moments = [[self._model.now()] for _ in self._records]  # For each shard, by position.
        self._removed, self._warnings = {}, {}  # By command.
        names = sorted(name for name in run.objects.data if name.startswith("outcomes/"))
        outcomes = [json.loads(zstandard.decompress(run.objects.data[name])) for name in names]
        self._seen.update(f"round: {outcome['kind']}" for outcome in outcomes)
        self._rounds = [outcome for outcome in outcomes if outcome["kind"] != "aborted"]

    def judge(self):
        self._follow_log()
        model, witness = self._model, self._witness
        for name in model.standing:
            expect("complete and minimal", model.slipped(name), [], f"what {name} has left standing")
        for action in witness.acknowledged:
            if model.first_verdict((action["partition"], action["id"])) is None:
                raise Broken("nothing lost", f"{action['id']} was acknowledged, and has no verdict")
        for action, ref, verdict in witness.heard:
            first = model.first_verdict((action["partition"], action["id"]))
            expect("one verdict", word(verdict), first, f"what was heard of {action['id']} at {ref}")
        for state in witness.states:
            expect("exact", exact(state), exact(model.state()), "the state")
        for fields, found in witness.reads:
            read = self._read(fields)
            keys = model.state(read.moment).get(read.partition, {})
            expect("atomic", exact(found), exact({key: keys[key] for key in keys if read.covers(key)}), fields)
        self._judge_reports()

    def _follow_log(self):
        epochs = [[] for _ in range(len(self._rounds) + 1)]
        for shard, offset in self._run.log.arrivals:
            passed = sum(outcome["barriers"][shard] < offset for outcome in self._rounds)
            epochs[passed].append((shard, offset))
        for refs, outcome in zip(epochs, [*self._rounds, None], strict=True):
            for shard, offset in refs:
                if not outcome or offset != outcome["barriers"][shard]:
                    self._record(shard, offset)
                    self._moments[shard].append(self._model.now())
            if outcome:
                self._round(outcome)
                for moments in self._moments:
                    moments.append(self._model.now())

    def _read(self, fields):
        moment = self._moments[self._layout.shard_of(fields["partition"])][int(fields["at"].rpartition(".")[2])]
        return Read(Moment(moment.records, moment.held), fields["partition"], fields.get("key"), fields.get("prefix"))

    def _record(self, shard, offset):
        fields, verdict = json.loads(self._records[shard][offset]), self._witness.verdicts.get((shard, offset))
        if "barrier" in fields:
            self._seen["repeated barrier"] += self._records[shard][offset] in self._records[shard][:offset]
            return
        action = Action(
            fields["id"],
            fields["partition"],
            ops=tuple((op["op"], op["key"], op.get("value")) for op in fields["ops"]),
            reads=tuple(map(self._read, fields.get("reads", ()))),
            parents=tuple(fields.get("parents", ())),
            follows=fields.get("follows"),
            valid=all(op["op"] != "unheard-of" for op in fields["ops"]),
        )
        self._model.doubting = verdict == TAINTED
        if verdict not in (allowed := self._model.verdicts(action)):
            promise = "nothing lost" if DUPLICATE in (verdict, *allowed) else "complete and minimal"
            raise Broken(promise, f"{fields} at {shard, offset} was {verdict}, and must be one of {sorted(allowed)}")
        self._model.doubting = verdict == TAINTED and APPLIED in allowed
        self._model.publish(action, verdict)
        self._model.doubting = True
        self._seen[f"verdict: {verdict}"] += 1

    def _round(self, outcome):
        model, name, kind = self._model, outcome["recovery"], outcome["kind"]
        members = {(partition, identity) for _, _, identity, partition, _, _ in outcome["members"]}
        if kind == "extend":
            recovery = model.standing[name]
            due = model.closure(recovery.named, recovery.reach, recovery.records)
            expect("complete and minimal", sorted(members - due), [], f"the excess in an extension of {name}")
            recovery.members |= members
        elif kind != "prune":
            if (command := self._witness.commands[outcome["command"]])["id"] in self._removed:
                raise Broken("true report", f"{command} ran twice")
            self._seen[f"strategy: {command['strategy']}"] += 1
            if kind == "undo":
                expect("true report", name, command["recovery"], "the recovery undone")
                self._removed[command["id"]] = []
                model.undo(name)
                return
            named = [action.ref for action, _ in model.log if action.id in command["actions"]]
            removed, _, self._warnings[name] = model.recover(name, named, command["reach"])
            expect("complete and minimal", sorted(members), sorted(model.standing[name].members), f"{name}'s set")
            if len(removed) > command.get("max_removed", len(removed)):
                raise Broken("true report", f"{command} removed {len(removed)} actions")
            self._removed[name] = sorted(identity for _, identity in removed)

    def _judge_reports(self):
        for event in self._run.endings():
            self._seen[f"command {event['status']}"] += 1
            removed = sorted(event["removed"]) if event["status"] == "done" else None
            expect("true report", removed, self._removed.get(event["id"]), f"what was removed according to {event}")
            if event["status"] == "done" and not any("lacks the details" in text for text in event["warnings"]):
                warned = without_examples(text for text in event["warnings"] if text.startswith(("earlier", "left")))
                expect("true report", warned, self._warnings.get(event["id"], []), f"the warning in {event}")
                self._seen["warning of an overlap"] += any("already hold out" in text for text in warned)
