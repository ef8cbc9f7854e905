"""Several devices, and several hosts. Both are set when JAX starts, so they need new processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
QUICKLY = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_ENABLE_X64": "1"}


def start(*arguments, devices=1):
    environment = os.environ | QUICKLY | {"JAX_NUM_CPU_DEVICES": str(devices)}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=environment, **output)


def outputs(*processes):
    try:
        texts = [process.communicate(timeout=900)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(texts), "\n".join(texts)
    return texts


@pytest.mark.parametrize("half", ["batch or rows", "not (batch or rows)"])
def test_four_devices(half):
    (text,) = outputs(start("-m", "pytest", "tests/meshes/on_devices.py", "-k", half, devices=4))
    assert " passed" in text


def test_two_hosts():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    texts = outputs(*(start("tests/meshes/on_hosts.py", port, number) for number in "01"))
    assert all("agreed on 200 rows" in text for text in texts)
