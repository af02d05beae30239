"""What workers cost: each command in process and with --jobs, and whether its figures hold."""

import tempfile

from processes import measure

COMMANDS = {
    "compare": ["compare"],
    "evaluate": ["evaluate", "--attack", "strong", "--samples", "130", "--eps", "0.14"],
    "fuzz": ["fuzz", "--samples", "10000"],
}


def figures(result: dict) -> object:
    if "cells" in result:
        return [cell["figures"] for cell in result["cells"]]
    return result.get("failures") or [step["removed"] for step in result["steps"]]


def main() -> None:
    print("| Command | In process | 2 workers | Same figures |")
    for name, command in COMMANDS.items():
        runs = []
        for jobs in ([], ["--jobs", "2"]):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure([*command, *jobs], folder))
        same = all(figures(run[2]) == figures(runs[0][2]) for run in runs)
        print(f"| {name} | {' | '.join(f'{run[0]:.0f}' for run in runs)} | {same} |", flush=True)


if __name__ == "__main__":
    main()
