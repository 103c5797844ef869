"""Installs conda-forge packages: `python -m unpoison.devstack.conda PREFIX SPEC...`.

It is a process of its own so that the caller can bound its time, and needs no event loop. Progress goes to stderr, and
the reason for a failure to stdout.
"""

import asyncio
import os
import sys


async def install(prefix: str, specs: list[str]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, execute_link_scripts=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], sys.argv[2:]))
    except Exception as error:  # rattler's errors share no base class.
        print(error)
        sys.exit(1)
    # Its native threads can crash the interpreter's shutdown, which would make a finished install look failed.
    os._exit(0)
