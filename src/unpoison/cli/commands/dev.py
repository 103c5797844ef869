"""`unpoison dev up` and `unpoison dev down`."""

import shlex
from typing import TYPE_CHECKING

from unpoison.cli.options import AsJson
from unpoison.cli.render import output
from unpoison.cli.render.progress import showing

if TYPE_CHECKING:
    from unpoison.devstack.stack import LocalStack


def up(as_json: AsJson = False) -> None:
    """Start the stack, and print a client's variables.

    It runs on free loopback ports, with its data in UNPOISON_DIR. In a shell: eval "$(unpoison dev up)"
    """
    stack = _stack()
    # No bar here: a first start downloads the servers, and shows its own.
    if output.console(stderr=True).is_terminal:
        output.say("Starting Kafka, Redis, MinIO and the services...", stderr=True)
    env = stack.up()
    if as_json:
        return output.document({"env": env})
    output.say(("# Kafka, Redis, MinIO and the services are ready. `unpoison dev down` stops them.", "dim"))
    for name, value in env.items():
        output.say(f"export {name}={shlex.quote(value)}")


def down(as_json: AsJson = False) -> None:
    """Stop the stack, and keep its data."""
    with showing("stopping"):
        env = _stack().down()
    if as_json:
        return output.document({"env": env})
    output.say(("# The stack has stopped, and its data is kept." if env else "# No stack runs in this folder.", "dim"))
    if env:
        output.say(f"unset {' '.join(env)}")


def _stack() -> "LocalStack":
    from unpoison.devstack.stack import LocalStack
    from unpoison.runtime.settings import load_settings

    # A shell may still name only some of the servers of an earlier stack.
    return LocalStack(load_settings(kafka=None).dir.expanduser())
