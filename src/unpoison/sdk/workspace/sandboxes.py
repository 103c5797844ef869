"""The command lines that start a Python in a sandbox, where all that can be written is in memory."""

import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unpoison.core.errors import Refused

ROOT = "/tree"
WRITABLE = (ROOT, "/tmp", "/dev/shm")
INSTALL = {
    "bubblewrap": "Install bubblewrap 0.8 or later (`apt install bubblewrap`, `dnf install bubblewrap`, or from "
    'conda-forge) on a Linux that allows user namespaces, or pass sandbox="docker" with an image.',
    "docker": "Install and start Docker, and pull an image that has `python3`, 3.9 or later.",
}
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_ENVIRONMENT = {"HOME": "/tmp", "LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}


class Sandbox:
    def __init__(self, name: str, image: str | None, memory_mb: int) -> None:
        if name not in ("bubblewrap", "docker"):
            raise Refused(f'the sandbox must be "bubblewrap" or "docker", not {name!r:.80}.')
        if name == "docker" and not (isinstance(image, str) and image[:1].isalnum()):
            raise Refused(f'sandbox="docker" needs the name of an image, such as "python:3.11", not {image!r:.80}.')
        if name == "bubblewrap" and image is not None:
            raise Refused('an image needs sandbox="docker".')
        program = "bwrap" if name == "bubblewrap" else "docker"
        if not (found := shutil.which(program)):
            raise Refused(f"a workspace needs a sandbox, and `{program}` is not on PATH. {INSTALL[name]}")
        self.name, self.memory_mb, self._program, self._image = name, memory_mb, found, image

    @contextmanager
    def python(self, source: str) -> Iterator["subprocess.Popen[bytes]"]:
        """Runs `source` as the first process of a new sandbox, which is gone after the block."""
        container = f"unpoison-{uuid.uuid4().hex}"
        command = self._docker(self._image, container) if self._image else self._bubblewrap()
        with subprocess.Popen(
            [self._program, *command, "-I", "-S", "-X", "utf8", "-c", source],
            env=None if self._image else {},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        ) as process:
            try:
                yield process
            finally:
                process.kill()
                if self._image:  # A container outlives its client.
                    with suppress(subprocess.TimeoutExpired):
                        subprocess.run([self._program, "rm", "--force", container], capture_output=True, timeout=30)

    def _bubblewrap(self) -> list[str]:
        python = Path(sys.executable).resolve()
        command = ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--as-pid-1"]
        command += ["--die-with-parent", "--new-session", "--hostname", "workspace", "--proc", "/proc", "--dev", "/dev"]
        for folder in WRITABLE:
            command += ["--size", str(self.memory_mb << 20), "--tmpfs", folder]
        # Not all of a prefix: it may be a project's folder, or a home.
        prefixes = sorted({sys.prefix, sys.base_prefix, str(python.parent.parent)})
        parts = [os.path.join(prefix, part) for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
        for path in dict.fromkeys([*_SYSTEM, *(part for part in parts if not part.startswith("/usr/"))]):
            command += ["--ro-bind-try", path, path]
        for folder in ("/proc", "/dev", "/"):
            command += ["--remount-ro", folder]
        search = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
        for name, value in {**_ENVIRONMENT, "PATH": search}.items():
            command += ["--setenv", name, value]
        return [*command, "--chdir", ROOT, "--", str(python)]

    def _docker(self, image: str, container: str) -> list[str]:
        # The first process holds a copy of the tree, and gets room of its own for that.
        memory = f"{self.memory_mb + 256}m"
        command = ["run", "--rm", "--interactive", "--init=false", "--pull=never", f"--name={container}"]
        command += ["--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        command += [f"--memory={memory}", f"--memory-swap={memory}", "--pids-limit=1024", "--log-driver=none"]
        command += [f"--tmpfs={folder}:exec,mode=1777,size={self.memory_mb}m" for folder in WRITABLE]
        command += [f"--env={name}={value}" for name, value in _ENVIRONMENT.items()]
        return [*command, f"--workdir={ROOT}", "--entrypoint=python3", image]
