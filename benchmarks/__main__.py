"""Run the benchmarks, print their tables, and save them as JSON and a chart."""

import argparse
import importlib.util
import json
import pkgutil
from pathlib import Path

from benchmarks.measure import machine, print_table

# Imported only when run, so that "gpu" needs no peer but TorchRL.
PARTS = {
    "cpu": "benchmarks.composition:run_cpu",
    "gpu": "benchmarks.gpu:run",
    "peers": "benchmarks.end_to_end:run_peers",
    "memory": "benchmarks.end_to_end:run_memory",
    "overlays": "benchmarks.end_to_end:run_overlays",
    "cores": "benchmarks.end_to_end:run_cores",
    "steps": "benchmarks.steps:run",
    "events": "benchmarks.events:run_cpu",
    "watched": "benchmarks.watched:run",
    "causes": "benchmarks.causes:run",
    "launch": "benchmarks.launch:run",
    "cartpole": "benchmarks.launch:run_cartpole",
    "episodes": "benchmarks.episodes:run",
    "states": "benchmarks.states:run",
    "training": "benchmarks.training:run",
    "gallery": "benchmarks.gallery:run",
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--quick", action="store_true", help="check the outputs on tiny inputs")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    arguments = parser.parse_args()

    print_table("Machine", [machine()])
    tables = {}
    for part in arguments.only:
        for title, rows in pkgutil.resolve_name(PARTS[part])(arguments.quick).items():
            print_table(title, rows)
            tables[title] = rows

    arguments.out.mkdir(parents=True, exist_ok=True)
    file = arguments.out / ("quick.json" if arguments.quick else "results.json")
    file.write_text(json.dumps({"machine": machine(), "tables": tables}, indent=1))
    print(f"\nWrote {file}")
    if importlib.util.find_spec("matplotlib"):
        from benchmarks.chart import draw_chart

        if draw_chart(tables, file.with_suffix(".png")):
            print(f"Wrote {file.with_suffix('.png')}")


if __name__ == "__main__":
    main()
