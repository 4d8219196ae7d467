"""The results as one picture."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.measure import Row


def draw_chart(tables: dict[str, list[Row]], file: Path) -> bool:
    """Returns whether the tables had anything to draw."""
    compositions = [title for title, rows in tables.items() if "held ms" in rows[0]]
    panels = len(compositions) + ("End to end" in tables)
    if not panels:
        return False
    figure = Figure(figsize=(5.5 * panels, 3.8), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for title, axis in zip(compositions, axes, strict=False):
        rows = [
            r
            for r in tables[title]
            if (r["tile"], r["form"], r["cameras"]) == ("64x64", "uint8 HWC", 1)
        ]
        for who in dict.fromkeys(row["who"] for row in rows):
            points = [(row["envs"], row["held ms"]) for row in rows if row["who"] == who]
            axis.loglog(*zip(*points, strict=True), marker="o", label=who)
        axis.set(title=title, xlabel="uint8 tiles of 64x64", ylabel="ms on the env's thread")
        axis.legend(fontsize=8)
    if rows := tables.get("End to end"):
        workloads, names = (
            list(dict.fromkeys(row[key] for row in rows)) for key in ("workload", "who")
        )
        for index, who in enumerate(names):
            places = [
                place + (index - len(names) / 2) / (len(names) + 1)
                for place in range(len(workloads))
            ]
            axes[-1].bar(
                places,
                [row["s"] for row in rows if row["who"] == who],
                1 / (len(names) + 1),
                label=who,
            )
        axes[-1].set_xticks(range(len(workloads)), workloads, fontsize=8)
        axes[-1].set(title="First step to finished file", ylabel="seconds")
        axes[-1].legend(fontsize=6)
    figure.savefig(file, dpi=100)
    return True
