"""A place imports only from those below it, and no files form a circle."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "torchrec_video"
TOP_LEVEL = ""
# From the bottom up.
PLACES = [
    {"threads", "stored", "_checks"},
    {"compose"},
    {"encode"},
    {"deliver"},
    {"steps"},
    {"timeline"},
    {"simulators", "options"},
    {"render"},
    {"states"},
    {"turns", "recording", "handle"},
    {"loops"},
    {TOP_LEVEL, "torchrl"},
    {"gallery", "launch", "bench", "cli", "__main__"},
]


def name_of(file):
    return ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def level(module):
    place = module.partition(".")[0]
    place = place if any(place in names for names in PLACES) else TOP_LEVEL
    return next(index for index, names in enumerate(PLACES) if place in names)


def imports():
    """Those inside functions and those for type checkers count too."""
    files = {name_of(file): file for file in PACKAGE.rglob("*.py")}
    graph = {}
    for module, file in files.items():
        graph[module] = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            assert not getattr(node, "level", 0), f"{module} has a relative import"
            for alias in node.names:
                parts = [*filter(None, [getattr(node, "module", None)]), alias.name]
                package, _, target = ".".join(parts).partition(".")
                if package == "torchrec_video":
                    own = target if target in files else target.rpartition(".")[0]
                    graph[module].add(own or "__init__")
    return graph


def test_no_import_points_up():
    graph = imports()
    assert len(graph) > 50
    assert [(a, b) for a in graph for b in graph[a] if level(b) > level(a)] == []


def test_no_files_form_a_circle():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_an_envs_worker_looks_for_a_simulator_without_torch():
    code = "import sys; from torchrec_video.simulators import batches, finding\n"
    code += "finding._find(object(), 0); sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code], cwd=PACKAGE.parent) == 0


def test_only_torchrl_and_bench_import_torchrl_or_tensordict():
    for file in PACKAGE.rglob("*.py"):
        if re.search(r"^(from|import) (torchrl|tensordict)\b", file.read_text(), re.M):
            assert name_of(file).partition(".")[0] in ("torchrl", "bench"), file
