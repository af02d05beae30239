"""Run a robot command, and watch it."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

import psutil


def measure(arguments: list[str], folder: str) -> tuple[float, float, Any]:
    """Seconds, peak private megabytes (resident, less the pages of files), and the JSON."""
    command, began, peak = [sys.executable, "-m", "robot", *arguments, "--json"], time.time(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02)
        output.seek(0)
        result = json.load(output)
    if process.returncode not in (0, 3):
        raise SystemExit(f"robot {' '.join(arguments)} failed: {result}")
    return time.time() - began, peak / 1e6, result
