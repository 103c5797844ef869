"""The detector's checks with no store, and actions to give them."""

from unpoison.core.action import Action, Op
from unpoison.formats.config import DetectorOptions
from unpoison_detector.check_runner import CheckRunner
from unpoison_detector.config import Config


class Checks:
    def __init__(self, config=None, **options):
        self.runner = CheckRunner(config or Config(DetectorOptions(**options)), model=False, recall=lambda source: None)
        self.offset = 0

    def run_checks(self, action):
        self.offset += 1
        return {finding.check: finding for finding in self.runner.run_checks(action, 0, self.offset)}

    def flagged(self, actions):
        return [(number, check) for number, action in enumerate(actions) for check in self.run_checks(action)]


def result(output, name="quote", kind="tool_result", **fields):
    return Action(id="a", partition="p", agent="x", kind=kind, name=name, output=output, **fields)


def write(key, value, op="set"):
    return Action(id="a", partition="p", agent="x", ops=(Op(op, key, value),))


def taught(outputs, **options):
    runner = Checks(**options)
    for output in outputs:
        assert runner.run_checks(result(output)) == {}
    return runner
