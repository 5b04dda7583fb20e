"""The build uses the toolkit of the nvcc that it finds, or says why it cannot. No GPU is needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "bonsai/_cuda/find_toolkit.py"
NVCC = """#!/bin/sh
case "$*" in
  --version) echo "Cuda compilation tools, release {version}, V{version}.0" ;;
  *--dryrun*) echo '#$ LIBRARIES=  "-L{libraries}/stubs" "-L{libraries}"' >&2 ;;
  {refused}) echo 'error: unsupported GNU version' >&2; exit 1 ;;
esac
"""


def toolkit(folder, version="12.4", refused="*-Wl,*", has_runtime=True):
    """Make a toolkit whose nvcc refuses to compile with some arguments, and return its bin."""
    nvcc, libraries = folder / "bin/nvcc", folder / "targets/some lib"
    for path in (nvcc.parent, libraries):
        path.mkdir(parents=True)
    nvcc.write_text(NVCC.format(version=version, libraries=libraries, refused=refused))
    nvcc.chmod(0o755)
    if has_runtime:
        (libraries / "libcudart_static.a").touch()
    return nvcc.parent


def find(*folders, **variables):
    environment = {"PATH": os.pathsep.join(map(str, folders)), **variables}
    command = [sys.executable, "-P", SCRIPT, "ccache", "some-c++"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout.splitlines()


def test_the_runtime_is_that_of_the_nvcc_found_whatever_the_linker_flags(tmp_path):
    first, second = toolkit(tmp_path / "a"), toolkit(tmp_path / "b", "13.0")
    runtime = "targets/some lib/libcudart_static.a"
    assert find(first, second, LDFLAGS="-Wl,-O2", CUDA_PATH=str(second.parent)) == (
        0,
        ["12.4", str(first.parent / runtime), str(first / "nvcc"), "-ccbin", "some-c++"],
    )
    chosen = find(first, CUDACXX=str(second / "nvcc"))[1]
    assert chosen[:2] == ["13.0", str(second.parent / runtime)]


def test_nvcc_keeps_its_own_host_compiler_if_it_refuses_ours(tmp_path):
    folder = toolkit(tmp_path, refused="*some-c++*")
    assert find(folder)[1][2:] == [str(folder / "nvcc")]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (None, "nvcc was not on PATH"),
        ({"version": "11.8"}, "is version 11.8, and 12 is the least"),
        ({"refused": "*"}, "an empty kernel: error: unsupported GNU version"),
        ({"has_runtime": False}, "lacks libcudart_static.a"),
    ],
    ids=["absent", "old", "broken", "partial"],
)
def test_an_unusable_toolkit_is_skipped_with_its_reason(tmp_path, fault, reason):
    status, lines = find(toolkit(tmp_path, **fault) if fault else tmp_path)
    assert status == 1
    assert [reason in line for line in lines] == [True]
