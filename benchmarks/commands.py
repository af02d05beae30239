"""Wall time and peak memory of whole commands, each in a fresh process.

uv run python benchmarks/commands.py [FOLDER, to keep the runs in]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any


def measure(line: str, folder: str) -> Any:
    began = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "robot", *line.split()]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        output.seek(0)
        result = json.load(output) if "--json" in line else {}
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    robustness = result.get("after", result).get("robustness")
    figure = "" if robustness is None else f"{robustness:.1%}"
    print(f"| `robot {line}` | {seconds:.1f} | {megabytes:.0f} | {figure} |", flush=True)
    return result


def main() -> None:
    print("| Command | Seconds | MB | Robustness |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = sys.argv[1] if sys.argv[1:] else scratch
        measure("harden --help", folder)
        measure("harden --eps 8", folder)
        for seed in range(5):
            measure(f"harden --target 0.6 --seed {seed} --out run-{seed} --json", folder)


if __name__ == "__main__":
    main()
