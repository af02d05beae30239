"""The peak memory and the time of `harden` on ResNet-50 at 224 pixels.

uv run python benchmarks/memory.py DATA [MINUTES]
"""

import sys
import tempfile
from pathlib import Path

from processes import measure


def main() -> None:
    data, minutes = Path(sys.argv[1]).absolute(), (sys.argv[2:] or ["8"])[0]
    command = ["harden", "--model", "hf://timm/resnet50.a1_in1k", "--data", str(data)]
    command += ["--eps", "2/255", "--max-accuracy-drop", "1", "--max-minutes", minutes]
    with tempfile.TemporaryDirectory() as folder:
        seconds, megabytes, result = measure(command, folder)
    print(f"{seconds:.0f} s, {megabytes:,.0f} MB, {result['rounds']} rounds")
    print(result["understood"].get("pace", ""), result["verdict"], *result["advice"], sep="\n")


if __name__ == "__main__":
    main()
