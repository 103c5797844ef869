"""`python -m benchmarks [NAME...]`."""

import argparse
import importlib
import math
import os
import pkgutil
import platform
import signal
import sys

from benchmarks import measures
from benchmarks.bench import open_bench
from benchmarks.figures import Figure, WrongResult, show
from unpoison.core.errors import UnpoisonError


def _arguments() -> argparse.Namespace:
    known = [module.name for module in pkgutil.iter_modules(measures.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure Unpoison on real servers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the size of every log, as in 0.02")
    parser.add_argument("--profile", action="store_true", help="also show where the time goes, in untimed runs")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no measure {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if not 0 < arguments.scale < math.inf:
        parser.error(f"--scale must be a finite number above 0, not {arguments.scale}.")
    arguments.names = list(dict.fromkeys(arguments.names or known))
    return arguments


def main() -> int:
    """Exits 1 if a result was wrong or a server failed. A missed target is only shown."""
    arguments = _arguments()
    # The servers are detached, so they outlive a process that dies without unwinding.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    figures: list[Figure] = []
    try:
        with open_bench(arguments.scale, arguments.profile) as bench:
            for name in arguments.names:
                for figure in importlib.import_module(f"{measures.__name__}.{name}").measure(bench):
                    figures.append(figure)
    except (UnpoisonError, WrongResult) as error:
        print(f"The benchmark failed: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        if figures:
            machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
            show(figures, f"Scale {arguments.scale:g}; {machine}; Python {platform.python_version()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
