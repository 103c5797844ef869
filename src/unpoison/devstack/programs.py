"""The server programs: downloaded once, at pinned versions, into the user's cache folder."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from unpoison.core.errors import Unavailable, UnpoisonError

KAFKA_VERSION = "4.1.1"
REDIS_VERSION = "8.8.0"
MINIO_VERSION = "2025.01.20.14.49.07"
OPENJDK_VERSION = "21.0.10"
MAVEN_VERSION = "3.9.16"
BUBBLEWRAP_VERSION = "0.11.1"
POSTGRES_VERSION = "18.6"
PGVECTOR_VERSION = "0.8.1"

_OLDEST_JAVA = 17
_OLDEST_MAVEN = (3, 6, 3)
_INSTALL_SECONDS = 1800
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_POM = f"""\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>unpoison</groupId><artifactId>local-kafka</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


@dataclass(frozen=True)
class Programs:
    java: Path
    kafka_jars: Path
    redis: Path
    minio: Path


def require(*modules: str) -> None:
    """Raises unless this system can run the local stack and has these optional modules."""
    if os.name != "posix":
        raise UnpoisonError("The local stack runs on Linux and macOS only. On Windows use WSL, or the embedded mode.")
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UnpoisonError(
            f"The local stack needs Python modules that are not installed: {', '.join(missing)}. "
            "Install `unpoison[all]`; in a clone, run `pip install '.[all]'`."
        )


def install() -> Programs:
    """Finds every program, and downloads those that the cache lacks."""
    java_home = _java_home()
    return Programs(
        java=java_home / "bin" / "java",
        kafka_jars=cached(f"kafka-{KAFKA_VERSION}", lambda folder: _fetch_kafka(folder, java_home)) / "jars",
        redis=_from_conda_forge("redis-server", REDIS_VERSION) / "bin" / "redis-server",
        minio=_from_conda_forge("minio-server", MINIO_VERSION) / "bin" / "minio",
    )


def path_with_bubblewrap() -> str:
    """A value for PATH on which `bwrap` is found: the machine's own, or else conda-forge's."""
    path = os.environ.get("PATH", os.defpath)
    if shutil.which("bwrap"):
        return path
    return f"{path}{os.pathsep}{_from_conda_forge('bubblewrap', BUBBLEWRAP_VERSION) / 'bin'}"


def postgres_home() -> Path:
    """The folder of Postgres with pgvector. It is no part of the stack: the tests keep LangGraph's data in it."""
    # Postgres will not run as root, and the user that runs it instead cannot enter root's own cache folder.
    return _from_conda_forge("postgresql", POSTGRES_VERSION, f"pgvector=={PGVECTOR_VERSION}", shared=os.geteuid() == 0)


def cached(name: str, fill: Callable[[Path], None], *, shared: bool = False) -> Path:
    """The cache's folder for `name`, filled by one process, once. A `shared` one is in the machine's cache folder."""
    from platformdirs import site_cache_path, user_cache_path

    folder = (site_cache_path if shared else user_cache_path)("unpoison") / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock", timeout=_INSTALL_SECONDS):
            if not complete.exists():
                print(f"Downloading {name} into {folder.parent} (first run only)...", file=sys.stderr, flush=True)
                # Filled in place, since conda packages embed their path. The mark comes last: without it, the folder
                # is what a broken download left.
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                complete.touch()
    except Timeout:
        raise Unavailable(f"Another process is still downloading {name}. Let it finish, then try again.") from None
    except OSError as error:
        raise UnpoisonError(
            f"Could not install {name} in {folder.parent}: {error}. Make that folder writable, with 2 GB free."
        ) from error
    return folder


def _from_conda_forge(package: str, version: str, *also: str, shared: bool = False) -> Path:
    def fill(folder: Path) -> None:
        command = [sys.executable, "-m", "unpoison.devstack.conda", str(folder), f"{package}=={version}", *also]
        _download(f"{package} {version}", "conda-forge", command, os.environ)

    return cached(f"{package}-{version}", fill, shared=shared)


def _fetch_kafka(folder: Path, java_home: Path) -> None:
    from rich.console import Console

    env = {**os.environ, "JAVA_HOME": str(java_home)}
    pom = folder / "pom.xml"
    pom.write_text(_POM)
    command = [_maven(env), "--batch-mode", "--quiet", "--strict-checksums", "--file", str(pom), _COPY_DEPENDENCIES]
    command += ["-DincludeScope=runtime", "-DoutputDirectory=jars"]
    with Console(stderr=True).status("Fetching Kafka's jars with Maven"):
        _download(f"Kafka {KAFKA_VERSION}", "Maven Central", command, env, stderr=subprocess.STDOUT)


def _download(
    what: str, source: str, command: Sequence[str], env: Mapping[str, str], stderr: int | None = None
) -> None:
    try:
        result = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, timeout=_INSTALL_SECONDS
        )
    except subprocess.TimeoutExpired:
        cause = f"It did not finish in {_INSTALL_SECONDS} s."
    else:
        if result.returncode == 0:
            return
        cause = result.stdout.decode(errors="replace").strip()[:1500] or f"Exit status {result.returncode}."
    raise Unavailable(
        f"Could not download {what} from {source}. Check the network and any proxy settings, then try again; "
        f"the embedded mode needs no download. The cause:\n{cause}"
    )


def _java_home() -> Path:
    # The machine's own Java and Maven come first, since they carry its proxy settings and certificates.
    settings = _output(["java", "-XshowSettings:properties", "-version"], os.environ)
    version = re.search(r"java\.specification\.version = (\d+)", settings)
    home = re.search(r"java\.home = (.+)", settings)
    if version and home and int(version[1]) >= _OLDEST_JAVA:
        return Path(home[1])
    return _from_conda_forge("openjdk", OPENJDK_VERSION) / "lib" / "jvm"


def _maven(env: Mapping[str, str]) -> str:
    version = re.search(r"Apache Maven (\d+)\.(\d+)\.(\d+)", _output(["mvn", "--batch-mode", "--version"], env))
    if version and tuple(map(int, version.groups())) >= _OLDEST_MAVEN:
        return "mvn"
    return str(_from_conda_forge("maven", MAVEN_VERSION, f"openjdk=={OPENJDK_VERSION}") / "bin" / "mvn")


def _output(command: Sequence[str], env: Mapping[str, str]) -> str:
    """All that a program prints, or nothing if it is missing or broken."""
    try:
        result = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return (result.stdout + result.stderr).decode(errors="replace")
