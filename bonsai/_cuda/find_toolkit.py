"""Find nvcc and the runtime of its own toolkit, or say why they cannot build the extension.

meson runs this with the words of its C++ compiler's command. On success it prints nvcc's version,
the static runtime, and then the words that call nvcc, one a line. Otherwise it prints the reason
and exits with 1.

meson's own CUDA support is not used. It hands LDFLAGS to nvcc, which refuses `-Wl,`, and it takes
the headers and the runtime from the default toolkit, whichever nvcc it found.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LEAST_MAJOR = 12
RUNTIME = "libcudart_static.a"
PROBE = "#include <cub/version.cuh>\n__global__ void probe() {}\n"


class UnusableError(Exception):
    """Its message ends the sentence "bonsai is built without GPU support, because ..."."""


def run(*command: str | Path) -> tuple[bool, str]:
    """Return whether a command succeeded, and all that it wrote."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return False, str(error)
    return done.returncode == 0, done.stdout + done.stderr


def first_error(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["no message"]
    return next((line for line in lines if re.search("error|fatal", line)), lines[0])


def find_nvcc() -> tuple[str, str]:
    """Return its path and its version."""
    chosen = os.environ.get("CUDACXX")
    nvcc = shutil.which(chosen or "nvcc")
    if nvcc is None:
        raise UnusableError(f"CUDACXX={chosen} was not found" if chosen else "nvcc was not on PATH")
    output = run(nvcc, "--version")[1]
    if not (version := re.search(r"release ((\d+)\.\d+)", output)):
        raise UnusableError(f"{nvcc} did not state its version: {first_error(output)}")
    if int(version[2]) < LEAST_MAJOR:
        raise UnusableError(f"{nvcc} is version {version[1]}, and {LEAST_MAJOR} is the least")
    return nvcc, version[1]


def working_command(nvcc: str, compiler: list[str], source: Path) -> list[str]:
    """Prefer the host compiler that links the extension. nvcc may find that one too new."""
    hosts = [word for word in compiler if not Path(word).name.endswith("ccache")][:1]
    for command in [*([nvcc, "-ccbin", host] for host in hosts), [nvcc]]:
        works, output = run(*command, "-std=c++17", "-c", source, "-o", source.with_suffix(".o"))
        if works:
            return command
    raise UnusableError(f"{nvcc} could not compile an empty kernel: {first_error(output)}")


def find_runtime(command: list[str], compiler: list[str], source: Path) -> Path:
    """Look where nvcc itself would link from. A distribution's package uses the system's folder."""
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", run(*command, "--dryrun", source)[1], re.M))
    words = shlex.split(settings.get("LIBRARIES", ""))
    folders = [Path(word[2:]) for word in words if word.startswith("-L")]
    if "TOP" in settings:
        folders += [Path(settings["TOP"].strip(), name) for name in ("lib64", "lib")]
    system = Path(run(*compiler, f"-print-file-name={RUNTIME}")[1].strip())
    for path in [*(folder / RUNTIME for folder in folders), system]:
        if path.is_absolute() and path.is_file():
            return path.resolve()
    raise UnusableError(f"the toolkit of {command[0]} lacks {RUNTIME}")


def main(compiler: list[str]) -> int:
    try:
        nvcc, version = find_nvcc()
        if not compiler:
            raise UnusableError("no C++ compiler was found")
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cu")
            source.write_text(PROBE)
            command = working_command(nvcc, compiler, source)
            print(version, find_runtime(command, compiler, source), *command, sep="\n")
    except UnusableError as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
