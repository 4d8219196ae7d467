"""Checking the arguments of `Recorder`, and bringing each into one form."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torchrec_video._checks import nested_key, one_of, picklable, plain, whole, without_arguments
from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.deliver.destinations import as_folder
from torchrec_video.deliver.retention import Keep
from torchrec_video.stored.clip import Labels
from torchrec_video.timeline.events import Event, ResultsFunction
from torchrec_video.timeline.info import InfoSpec
from torchrec_video.timeline.triggers import Trigger


def parse_places(to: Any) -> tuple[Any, ...]:
    to = plain(to)
    given = to if isinstance(to, list | tuple) else [to]
    if not given:
        raise ValueError("to is empty. Give it a folder, a logger or a Window.")
    return tuple(as_folder(p) if isinstance(p, str | os.PathLike) else p for p in given)


def parse_values(values: Any) -> Callable[[Any], Any] | None:
    if not (values is None or callable(values)):
        raise TypeError(
            "values must be a function of the base env, as in lambda env: {'height': env.height}, "
            f"got {values!r:.80}."
        )
    return values and picklable(values)


def parse_keep(keep: Any) -> dict[str, Any]:
    """The settings `keep` and `retention`."""
    keep = plain(keep)
    given = () if keep is None else keep if isinstance(keep, list | tuple) else (keep,)
    rules = [rule for rule in given if isinstance(rule, Keep)]
    predicates = [rule for rule in given if not isinstance(rule, Keep)]
    if len(rules) > 1 or not all(callable(p) and p is not Keep for p in predicates):
        raise TypeError(
            "keep must be a function from a Clip to a bool, a Keep(...), or a list of functions "
            f"and one Keep, got {keep!r}."
        )
    return {"keep": tuple(map(picklable, predicates)), "retention": next(iter(rules), None)}


def parse_step(step: Any) -> str | Callable[[], int] | None:
    if callable(step):
        return without_arguments("step", step)
    one_of("step, unless it is a function,", step, (None, "frames", "dump"))
    return step


def parse_envs(envs: Any) -> int | tuple[int, ...] | None:
    if envs is None:
        return None
    envs = plain(envs)
    if not isinstance(envs, Iterable):
        return whole("envs", envs)
    indices = tuple(whole("An index in envs", index, -(2**62)) for index in envs)
    if not indices:
        raise ValueError("envs is empty. List some sub-envs, or leave it out to record all.")
    return indices


def parse_overlays(overlays: Any) -> tuple[Overlay, ...]:
    overlays = plain(overlays)
    given = tuple(overlays) if isinstance(overlays, list | tuple) else (overlays,)
    for overlay in filter(None, given):
        if not isinstance(overlay, Overlay):
            raise TypeError(
                "overlays takes Label(), Outcome(), Plot(), Bars(key), Heatmap(key), Text(text) "
                f"and Draw(function), got {overlay!r}."
            )
    return tuple(filter(None, given))


def parse_success(success: Any) -> Key | Callable[[Any], Any] | None:
    if success is None or callable(success):
        return success and picklable(success)
    return nested_key("success, unless it is a function,", success)


def parse_data(data: Any) -> tuple[str, ...]:
    """Each key or pattern, with its parts joined by slashes."""
    data = plain(data)
    is_one = isinstance(data, str)
    keys = [data] if is_one else [] if data is None else data
    if not isinstance(keys, list | tuple | set):
        raise TypeError(f"data must be a list of keys, as in ['action', 'reward_*'], got {data!r}.")
    names = ("/".join(key_parts(nested_key("A key in data", key))) for key in keys)
    return tuple(dict.fromkeys(name.removeprefix("next/") for name in names))


def parse_labels(given: Any) -> Labels:
    given = {} if given is None else plain(given)
    example = "{'action': ['hip', 'knee']}"
    if not isinstance(given, Mapping):
        raise TypeError(f"labels must be like {example}, got {given!r}.")
    labels = {}
    for key, names in given.items():
        if isinstance(names, str | bytes) or not hasattr(names, "__iter__"):
            raise TypeError(f"labels[{key!r}] must be a list, as in {example}, got {names!r}.")
        labels[parse_data([key])[0]] = list(map(str, names))
    return labels


def parse_info(info: Any) -> InfoSpec:
    info = {} if info is None else plain(info)
    if not isinstance(info, Mapping):
        raise TypeError(f"info must be like {{'success': 'is_success'}}, got {info!r}.")
    return {
        str(name): without_arguments(f"info[{name!r}]", source)
        if callable(source)
        else nested_key(f"info[{name!r}], unless it is a function,", source)
        for name, source in info.items()
    }


def parse_events(given: Any) -> tuple[Event, ...]:
    given = plain(given)
    events = () if given is None else given if isinstance(given, list | tuple) else (given,)
    for event in events:
        if not isinstance(event, Event):
            raise TypeError(f"event_trigger takes Event(when) or a list of them, got {event!r}.")
    return tuple(map(_with_picklable_function, events))


def _with_picklable_function(event: Event) -> Event:
    if callable(event.when) and not isinstance(event.when, ResultsFunction):
        return dataclasses.replace(event, when=picklable(event.when))
    return event


def parse_trigger(name: str, trigger: Any) -> Trigger | None:
    trigger = plain(trigger)
    if trigger is None or trigger is False:
        return None
    if name == "episode_trigger" and trigger == "reset":
        return _never
    if callable(trigger):
        return picklable(trigger)
    try:
        return functools.partial(_is_multiple, whole(name, trigger))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{name} must be a predicate, a period of 1 or more, or False for never, "
            f"got {trigger!r}."
        ) from None


def _is_multiple(period: int, number: int) -> bool:
    return number % period == 0


def _never(number: int) -> bool:
    return False
