"""What mjlab's own picture shows of a task's commands, as numbers that are drawn later.

Its own drawing reads the live state and waits for the device, so it cannot serve.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchrec_video.adapters.simulators.reader import OWN_STATE

Described = dict[str, Any]  # a marker in a scene's view
Read = Callable[[Any, Any], Any]  # takes the env and the command's term


class TaskMarkers:
    """The markers of the commands that have `debug_vis`.

    Attributes:
        described: For the scene's view. Each names the arrays of `read` that place it.
    """

    def __init__(self, env: Any) -> None:
        self.described: list[Described] = []
        self._reads: dict[str, tuple[str, Read]] = {}  # by the array's name, with its command's
        self._warnings: list[str] = []
        manager: Any = getattr(env, "command_manager", None)
        for name in getattr(manager, "active_terms", ()):
            try:
                if (term := manager.get_term(name)).cfg.debug_vis:
                    self._add(env, name, term)
            except Exception as error:
                self._warnings.append(
                    f"Replay.mujoco cannot draw the markers of the command {name!r} ({error}). "
                    f"Give them with markers=. {OWN_STATE}"
                )

    def read(self, env: Any, warn: Callable[[str], None]) -> dict[str, Any]:
        while self._warnings:
            warn(self._warnings.pop())
        return {
            name: read(env, env.command_manager.get_term(command))
            for name, (command, read) in self._reads.items()
        }

    def _add(self, env: Any, command: str, term: Any) -> None:
        drawing = (kind for kind in type(term).__mro__ if "_debug_vis_impl" in vars(kind))
        kind = next(drawing).__name__
        if kind == "CommandTerm":  # which draws nothing
            return
        if kind not in _KINDS:
            raise ValueError(f"{kind} draws them itself")
        for marker, reads in _KINDS[kind](term):
            for read in reads.values():
                read(env, term)  # so that another version fails here, and not in a step
            names = {
                part: f"{command}.{marker['kind']}{len(self.described)}.{part}" for part in reads
            }
            self._reads |= {names[part]: (command, read) for part, read in reads.items()}
            self.described.append(marker | {"arrays": names})


def _velocity(term: Any) -> list[tuple[Described, dict[str, Read]]]:
    indexing, look = term.robot.indexing, term.cfg.viz
    first = int(indexing.free_joint_v_adr[0])
    marker = {"kind": "velocity", "body": int(indexing.root_body_id)}
    marker |= {"scale": float(look.scale), "height": float(look.z_offset)}
    reads: dict[str, Read] = {
        "command": lambda env, term: term.command,
        "qvel": lambda env, term: env.sim.data.qvel[:, first : first + 6],
    }
    return [(marker, reads)]


def _sphere(radius: float, colour: Any, read: Read) -> tuple[Described, dict[str, Read]]:
    return {"kind": "sphere", "radius": radius, "colour": list(map(float, colour))}, {"at": read}


def _lifting(term: Any) -> list[tuple[Described, dict[str, Read]]]:
    return [_sphere(0.03, term.cfg.viz.target_color, lambda env, term: term.target_pos)]


def _lifting_one_of_many(term: Any) -> list[tuple[Described, dict[str, Read]]]:
    cube, reads = _sphere(0.01, (1, 0, 0, 1), lambda env, term: term.target_object_pos())
    goal = _sphere(0.03, (1, 0.5, 0, 0.3), lambda env, term: term.target_pos)
    return [goal, (cube | {"height": 0.04}, reads)]


def _motion(term: Any) -> list[tuple[Described, dict[str, Read]]]:
    indexing = term.robot.indexing
    marker = {"kind": "pose", "colour": list(map(float, term.cfg.viz.ghost_color))}
    marker["qpos"] = [*indexing.free_joint_q_adr.tolist(), *indexing.joint_q_adr.tolist()]
    reads: dict[str, Read] = {
        "position": lambda env, term: term.body_pos_w[:, 0],
        "rotation": lambda env, term: term.body_quat_w[:, 0],
        "joints": lambda env, term: term.joint_pos,
    }
    return [(marker, reads)]


_KINDS = {
    "UniformVelocityCommand": _velocity,
    "LiftingCommand": _lifting,
    "MultiCubeLiftingCommand": _lifting_one_of_many,
    "MotionCommand": _motion,
}
