"""Checking the arguments of `Recorder`, and bringing each into one form."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from torchrec_video._checks import nested_key, one_of, picklable, plain, whole, without_arguments
from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.compose.overlays.painter import Overlay
from torchrec_video.deliver.destinations import as_folder
from torchrec_video.deliver.retention import Keep
from torchrec_video.stored.clip import Clip, Labels
from torchrec_video.timeline.events import Event, ResultsFunction, When
from torchrec_video.timeline.info import InfoSpec
from torchrec_video.timeline.triggers import Trigger


class KeepSettings(TypedDict):
    """The two fields of `Settings` that `keep=` fills."""

    keep: tuple[Callable[[Clip], bool], ...]
    retention: Keep | None


def parse_places(to: object) -> tuple[object, ...]:
    """Return the folders, loggers and windows that `to=` names."""
    given = plain(to)
    if not isinstance(given, list | tuple):
        given = [given]
    if not given:
        raise ValueError("to is empty. Give it a folder, a logger or a Window.")
    places = []
    for place in given:
        if isinstance(place, str | os.PathLike):
            place = as_folder(place)
        places.append(place)
    return tuple(places)


def parse_values(values: object) -> Callable[[Any], object] | None:
    """Return the function of `values=`, in a form that can travel to worker processes."""
    if values is None:
        return None
    if not callable(values):
        raise TypeError(
            "values must be a function of the base env, as in lambda env: {'height': env.height}, "
            f"got {values!r:.80}."
        )
    return picklable(values)


def parse_keep(keep: object) -> KeepSettings:
    """Split `keep=` into its functions and its one `Keep`."""
    keep = plain(keep)
    given = _as_tuple(keep)
    rules = [rule for rule in given if isinstance(rule, Keep)]
    predicates = [rule for rule in given if not isinstance(rule, Keep)]
    if len(rules) > 1 or not all(callable(p) and p is not Keep for p in predicates):
        raise TypeError(
            "keep must be a function from a Clip to a bool, a Keep(...), or a list of functions "
            f"and one Keep, got {keep!r}."
        )
    return {"keep": tuple(map(picklable, predicates)), "retention": next(iter(rules), None)}


def parse_step(step: str | Callable[[], int] | None) -> str | Callable[[], int] | None:
    """Check `step=`, which is a function without arguments or one of a few words."""
    if callable(step):
        return without_arguments("step", step)
    one_of("step, unless it is a function,", step, (None, "frames", "dump"))
    return step


def parse_envs(envs: object) -> int | tuple[int, ...] | None:
    """Return how many envs to record, or their indices, or `None` for all."""
    if envs is None:
        return None
    envs = plain(envs)
    if not isinstance(envs, Iterable):
        return whole("envs", envs)
    indices = tuple(whole("An index in envs", index, -(2**62)) for index in envs)
    if not indices:
        raise ValueError("envs is empty. List some sub-envs, or leave it out to record all.")
    return indices


def parse_overlays(overlays: object) -> tuple[Overlay, ...]:
    """Return the overlays. Items such as `None` and `False` are left out."""
    given = tuple(overlay for overlay in _as_tuple(plain(overlays)) if overlay)
    for overlay in given:
        if not isinstance(overlay, Overlay):
            raise TypeError(
                "overlays takes Label(), Outcome(), Plot(), Bars(key), Heatmap(key), Text(text) "
                f"and Draw(function), got {overlay!r}."
            )
    return given


def parse_success(success: object) -> When | None:
    """Return the key or the function that says which envs have succeeded."""
    if success is None:
        return None
    if callable(success):
        return picklable(success)
    return nested_key("success, unless it is a function,", success)


def parse_data(data: object) -> tuple[str, ...]:
    """Return each key or pattern of `data=`, with its parts joined by slashes."""
    data = plain(data)
    if data is None:
        return ()
    if isinstance(data, str):
        data = [data]
    if not isinstance(data, list | tuple | set):
        raise TypeError(f"data must be a list of keys, as in ['action', 'reward_*'], got {data!r}.")
    names = ("/".join(key_parts(nested_key("A key in data", key))) for key in data)
    return tuple(dict.fromkeys(name.removeprefix("next/") for name in names))


def parse_labels(given: object) -> Labels:
    """Return the names of each vector's elements, under keys that are spelled as in `data=`."""
    if given is None:
        return {}
    given = plain(given)
    example = "{'action': ['hip', 'knee']}"
    if not isinstance(given, Mapping):
        raise TypeError(f"labels must be like {example}, got {given!r}.")
    labels = {}
    for key, names in given.items():
        if isinstance(names, str | bytes) or not hasattr(names, "__iter__"):
            raise TypeError(f"labels[{key!r}] must be a list, as in {example}, got {names!r}.")
        labels[parse_data([key])[0]] = list(map(str, names))
    return labels


def parse_info(info: object) -> InfoSpec:
    """Return the key or the function for each name in `info=`."""
    if info is None:
        return {}
    info = plain(info)
    if not isinstance(info, Mapping):
        raise TypeError(f"info must be like {{'success': 'is_success'}}, got {info!r}.")
    sources: dict[str, Key | Callable[[], object]] = {}
    for name, source in info.items():
        if callable(source):
            sources[str(name)] = without_arguments(f"info[{name!r}]", source)
        else:
            sources[str(name)] = nested_key(f"info[{name!r}], unless it is a function,", source)
    return sources


def parse_events(given: object) -> tuple[Event, ...]:
    """Return the events of `event_trigger=`, in a form that can travel to worker processes."""
    events = _as_tuple(plain(given))
    for event in events:
        if not isinstance(event, Event):
            raise TypeError(f"event_trigger takes Event(when) or a list of them, got {event!r}.")
    return tuple(map(_with_picklable_function, events))


def _with_picklable_function(event: Event) -> Event:
    if callable(event.when) and not isinstance(event.when, ResultsFunction):
        return dataclasses.replace(event, when=picklable(event.when))
    return event


def parse_trigger(name: str, trigger: object) -> Trigger | None:
    """Return the option `name` as a predicate, or `None` if it is left out or turned off."""
    trigger = plain(trigger)
    if trigger is None or trigger is False:
        return None
    if name == "episode_trigger" and trigger == "reset":
        return _never  # `Schedule.opens_at_full_reset` opens these clips
    if callable(trigger):
        return picklable(trigger)
    try:
        return functools.partial(_is_multiple, whole(name, trigger))
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"{name} must be a predicate, a period of 1 or more, or False for never, "
            f"got {trigger!r}."
        ) from None


def _as_tuple(option: object) -> tuple[Any, ...]:
    """Return the items of an option that takes nothing, one item or a list of them."""
    if option is None:
        return ()
    if isinstance(option, list | tuple):
        return tuple(option)
    return (option,)


def _is_multiple(period: int, number: int) -> bool:
    return number % period == 0


def _never(number: int) -> bool:
    return False
