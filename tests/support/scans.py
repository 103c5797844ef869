"""A scan of actions that are given as objects."""

import io
import json

from unpoison.formats.config import DetectorOptions
from unpoison.formats.reader import read_actions
from unpoison_detector.config import Config
from unpoison_detector.scan import scan


def lines(*objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


def scanned(*objects, config=None):
    items = read_actions(io.BytesIO(lines(*objects).encode()), None, print)
    return scan(items, config or Config(DetectorOptions(model=False))).findings


def pairs(findings):
    return [(one.action, one.check) for one in findings]
