"""The `torchrec-video` command. Each part is imported when it is used, so `list` starts quickly."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torchrec_video.gallery import UsageError, table
from torchrec_video.gallery.catalog import Catalog
from torchrec_video.gallery.conditions import parse
from torchrec_video.gallery.serve import DEFAULT_PORT, serve

_MOST_SCANS = 3


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`. Python would flush once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError) as error:
        _tell(f"torchrec-video: {error}")
        return 1
    except KeyboardInterrupt:
        return 0 if options.run is _serve else 130
    return 0


def _list(options: argparse.Namespace) -> None:
    from torchrec_video.gallery import summaries
    from torchrec_video.gallery.part_of_run import read_headers
    from torchrec_video.gallery.rates import rates_of

    catalog = _read(options.folders, has_undrawn=True)
    conditions = [condition for text in options.where for condition in parse(text)]
    problems: list[str] = []
    headers = {name: read_headers(own, problems) for name, own in catalog.episodes_files.items()}
    if options.by is not None:
        rates = summaries.rates_by(options.by, headers, conditions, options.json, problems)
        _tell(*problems)
        print(rates)
        return

    # With several folders, a file's path begins with its folder's name.
    names = dict(zip(catalog.roots, catalog.names, strict=True))
    everything = list(catalog.entries.values())
    entries = [x for x in everything if options.undrawn or not x.sidecar.is_undrawn]
    if len(names) > 1:
        entries = [dataclasses.replace(x, file=f"{names[x.root]}/{x.file}") for x in entries]
    chosen = table.select(entries, options.where, options.sort, options.reverse)[: options.limit]
    are_chosen = len(chosen) < len(entries) or bool(options.where)
    success = rates_of(chosen, {}) if are_chosen else rates_of(everything, headers)
    texts = ["\n".join(table.success_rates(success, are_chosen))]
    texts += summaries.summaries(catalog, headers, conditions, problems)
    _tell(*problems)
    if options.json:
        print(table.as_json(chosen))
    elif chosen:
        print(table.as_table(chosen))
    elif entries:
        _tell(f"None of the {len(entries):,} clips meets the conditions.")
    elif not catalog.counts_files:
        folders = ", ".join(options.folders)
        _tell(f"{folders} has no clips yet. Pass the folder given to Recorder(to=).")
    for text in filter(None, texts):
        if options.json:
            print(text, file=sys.stderr)
        else:
            print(f"\n{text}")


def _serve(options: argparse.Namespace) -> None:
    serve(Catalog(options.folders), options.port, options.host)


def _export(options: argparse.Namespace) -> None:
    from torchrec_video.gallery.copies import copy_clips
    from torchrec_video.gallery.export import choice_of, export

    catalog = _read([options.folder], has_undrawn=True)
    chosen = table.select(list(catalog.entries.values()), options.where, None, False)
    if options.where and not chosen:
        raise UsageError(f"None of the {len(catalog.entries):,} clips meets the conditions.")
    choice = choice_of(catalog, chosen, options.where)
    if options.out:
        _tell(*copy_clips(catalog, chosen, options.out))
        catalog = Catalog([options.out], has_undrawn=True)
        catalog.refresh()
        chosen = list(catalog.entries.values())
    file, problems = export(catalog, chosen, choice)
    _tell(*problems)
    print(table.printable(str(file)))


def _record(options: argparse.Namespace) -> None:
    for folder in _read([options.folder]).request_clips():
        print(table.printable(f"Asked for a clip in {folder}"))
    print("A job that records there starts one within a second, while its env is stepping.")


def _compare(options: argparse.Namespace) -> None:
    from torchrec_video.gallery.compare import write_comparison

    names = "force", "join", "details", "background"
    _make_figure(write_comparison, options, names)


def _strip(options: argparse.Namespace) -> None:
    from torchrec_video.gallery.strip import write_strip

    _make_figure(write_strip, options, ("frames", "at", "times"))


def _make_figure(
    write: Callable[..., None], options: argparse.Namespace, names: Sequence[str]
) -> None:
    from torchrec_video.gallery.footage import find_clip
    from torchrec_video.gallery.sheet import Lettering

    clips, lettering = [find_clip(name) for name in options.clips], Lettering(options.font)
    names = *names, "labels", "columns", "height", "mark_success"
    write(clips, options.out, lettering, **{name: getattr(options, name) for name in names})
    if lettering.missing:
        lost = lettering.missing[:8]
        _tell(f"The font has no {lost!r}, so boxes are drawn. Pass --font a file that has them.")
    print(table.printable(options.out))


def _draw(options: argparse.Namespace) -> None:
    from torchrec_video import Replay, redraw

    try:
        choices = {"camera": _camera(options.camera), "size": options.size, "look": options.look}
        replay = Replay.mujoco(**choices) if any(choices.values()) else None
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(str(message))
            result = redraw(
                options.source, replay, out=options.out, speed=options.speed, poses=options.poses
            )
    except (TypeError, ValueError) as error:
        raise UsageError(str(error).replace("out=", "--out")) from error
    for path in [result] if options.out else [clip.path for clip in result]:
        print(table.printable(str(path)))
    if not result:
        _tell(f"{options.source} has no undrawn clips that can be drawn now.")


def _camera(words: list[str]) -> Any:
    """Names and ids, or a mapping such as "azimuth=60,lookat=0,0,1"."""
    if not any("=" in word for word in words):
        return [_number_or_text(word) for word in words]
    before, *parts = re.split(r"(\w+)\s*=", " ".join(words))
    if before.strip():
        raise UsageError(f"--camera takes names or pairs such as azimuth=60, not both: {before!r}.")
    camera: dict[str, Any] = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        if name == "lookat":
            camera[name] = list(map(_number_or_text, re.findall(r"[^][(),:\s]+", value)))
        else:
            camera[name] = _number_or_text(value.strip(", "))
    return camera


def _number_or_text(text: str) -> float | str:
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text) else text


def _run(options: argparse.Namespace) -> None:
    from torchrec_video.launch import command

    words = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not words:
        raise UsageError("run needs a command, as in: torchrec-video run -- python train.py")
    try:
        flags = options.to, options.recorder, options.wandb, options.tensorboard
        command.become(words, command.variables(*flags))
    except ValueError as error:
        raise UsageError(str(error)) from error


def _bench(options: argparse.Namespace) -> None:
    from torchrec_video.bench import report
    from torchrec_video.bench.timing import compare
    from torchrec_video.bench.workload import Sizes

    height, width = options.size
    sizes = Sizes(options.envs, height, width, options.cameras, options.dtype)
    try:
        timings = compare(sizes)
    except ValueError as error:  # a grid that no encoder takes
        raise UsageError(str(error)) from error
    show = report.as_json if options.json else report.as_text
    print(show(report.this_machine(), sizes, timings))


def _read(folders: Sequence[str], has_undrawn: bool = False) -> Catalog:
    catalog = Catalog(folders, has_undrawn)
    for _ in range(_MOST_SCANS):  # a clip that a job renames during one is found by the next
        if catalog.refresh():
            break
    _tell(*catalog.problems)
    return catalog


def _tell(*messages: str) -> None:
    for message in messages:
        print(table.printable(message), file=sys.stderr)


class _Version(argparse.Action):
    """Looks the version up only when asked, as that reads every package's folder."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"torchrec-video {version('torchrec_video')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "torchrec-video", description="Record a job, and look at clips."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        sentence = f"{summary[0].upper()}{summary[1:]}."
        part = commands.add_parser(name, help=summary, description=sentence)
        part.set_defaults(run=run)
        return part

    add = command("run", _run, "start a job, and record its envs").add_argument
    add("--to", metavar="FOLDER", help="by default a new one under videos/")
    add(
        "--recorder",
        metavar="FILE.py:FUNCTION",
        help="takes the env, and returns a Recorder or a list of them in place of the default",
    )
    logs = "also log the clips and the rates to the script's own"
    add("--wandb", action="store_true", help=f"{logs} wandb run")
    add("--tensorboard", action="store_true", help=f"{logs} TensorBoard writer")
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...", help="with its arguments")

    add = command(
        "list", _list, "print the clips, oldest first, and how often each event happens"
    ).add_argument
    add("folders", nargs="+", metavar="FOLDER", help="its subfolders count too")
    add("--by", metavar="FACTOR", help="print each event's rate by a factor, such as terrain")
    _add_where(add)
    add("--sort", metavar="FIELD", help="lowest first: step, return, an info name or any field")
    add("--reverse", action="store_true", help="highest or newest first")
    add("--limit", type=_count, metavar="N", help="print only the first N")
    add("--undrawn", action="store_true", help="also list the clips that are still states")
    add("--json", action="store_true", help="print all fields as JSON")

    add = command("serve", _serve, "show the gallery in a browser").add_argument
    add("folders", nargs="+", metavar="FOLDER")
    add("--port", type=_port, help=f"by default the first free one from {DEFAULT_PORT}; 0 is any")
    add(
        "--host",
        type=_host,
        metavar="ADDRESS",
        help="listen there, such as 0.0.0.0 in a container. The default is 127.0.0.1",
    )

    add = command(
        "export", _export, "write the gallery as a page that needs no server"
    ).add_argument
    add("folder", metavar="FOLDER")
    _add_where(add)
    add("--out", type=_folder, metavar="FOLDER", help="a new one, which gets copies of the clips")

    add = command("draw", _draw, "draw the clips that are stored as MuJoCo states").add_argument
    add("source", metavar="SOURCE", help="a folder, which is drawn in place, or one clip")
    add(
        "--camera",
        nargs="+",
        default=[],
        metavar="NAME",
        help="a name or id, or several; or pairs such as azimuth=60,elevation=-20,distance=3, "
        "with body=NAME or lookat=X,Y,Z",
    )
    add("--size", type=_size, metavar="HEIGHTxWIDTH", help="such as 1080x1920, or 720 for a square")
    add("--look", metavar="NAME", help="plain is fast, full has shadows, and studio is on white")
    add("--speed", type=float, default=1, metavar="X", help="such as 0.25 for slow motion")
    add("--poses", type=_count, metavar="N", help="so many moments in one .png")
    add("--out", metavar="FILE", help="for one clip: an .mp4, .webm, .gif, .png or .glb")

    add = command("record", _record, "ask the jobs that record there for a clip").add_argument
    add("folder", metavar="FOLDER")

    summary = "time recording on this machine, and compare its GPU with its CPU"
    add = command("bench", _bench, summary).add_argument
    add("--envs", type=_count, default=256, metavar="N", help="256 by default")
    add("--size", type=_size, default=(64, 64), metavar="HEIGHTxWIDTH", help="64x64 by default")
    add("--cameras", type=_count, default=1, metavar="N", help="of each env; 1 by default")
    add("--dtype", choices=("uint8", "float32"), default="uint8", help="uint8 by default")
    add("--json", action="store_true", help="print the figures as JSON")

    def figure(name: str, run: object, summary: str, formats: str) -> argparse.ArgumentParser:
        part = command(name, run, summary)
        add = part.add_argument
        add("clips", nargs="+", metavar="CLIP")
        add("--out", required=True, metavar="FILE", help=formats)
        add("--labels", nargs="+", metavar="TEXT", help="one for each clip, in place of its name")
        add("--mark-success", action="store_true", help="put a tick or a cross before each label")
        add("--font", metavar="FILE", help="for scripts beyond Latin, Greek and Cyrillic")
        return part

    summary = "put clips side by side in one video"
    add = figure("compare", _compare, summary, "an .mp4, .webm or .gif").add_argument
    add("--columns", type=_count, metavar="N", help="clips in a row")
    add("--height", type=_count, metavar="PIXELS", help="of each clip")
    add("--join", action="store_true", help="play them one after another, or --columns at a time")
    add("--no-details", dest="details", action="store_false", help="leave out step and return")
    add("--background", default="#14161a", metavar="COLOUR", help="such as white or '#f0f0f0'")
    add("--force", action="store_true", help="replace FILE, unless a sidecar names it")

    strip = figure("strip", _strip, "put some frames of each clip in a row", "a .png or .pdf")
    add = strip.add_mutually_exclusive_group().add_argument
    add("--frames", type=_count, metavar="N", help="evenly spaced; 6 by default")
    add("--at", nargs="+", metavar="FRAME", help="such as 0, 40, -1 for the last, or 1.5s")
    add = strip.add_argument
    add("--columns", type=_count, metavar="N", help="frames in a row")
    add("--height", type=_count, metavar="PIXELS", help="of each frame")
    add(
        "--no-labels",
        dest="times",
        action="store_false",
        help="leave out the times, the event's mark and the files' names",
    )
    return parser


def _add_where(add: Callable[..., object]) -> None:
    add(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help="such as 'return<0', 'event=fell' or 'tag~eval' (contains). Repeat it to narrow down",
    )


def _folder(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("expected the name of a folder")
    return Path(text).expanduser()


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def _size(text: str) -> tuple[int, int]:
    sides = [_count(side.strip()) for side in text.lower().replace(",", "x").split("x", 1)]
    return sides[0], sides[-1]


def _host(text: str) -> str:
    if not (address := text.strip("[] ")):  # to a socket, nothing would mean every address
        raise argparse.ArgumentTypeError("expected an address, such as 127.0.0.1 or 0.0.0.0")
    return address


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 65535, got {text!r}")
    return int(text)
