"""Drawing a scene of shapes. `tests/sims` has those that real Isaac Lab gives."""

import contextlib

import cloudpickle
import numpy as np
import pytest

from tests.states.shapes_kit import coloured
from torchrec_video.render import framing
from torchrec_video.render.mujoco_draw import MujocoDraw, Request
from torchrec_video.render.posed_shapes import PosedShapes
from torchrec_video.render.posing import CannotDraw
from torchrec_video.simulators.scene import Scene
from torchrec_video.simulators.shapes import Shape, file_of
from torchrec_video.states.process import DrawingProcess

pytest.importorskip("mujoco")
pytestmark = pytest.mark.slow
CORNERS = 0.3 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
ROBOT = Shape(CORNERS, np.array([[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]]), (1, 0, 0, 1), 0)
VIEW = {"bodies": {"robot": ["base"]}, "quaternions": "xyzw", "fixed_bodies": [], "size": (60, 80)}


def ground(height, side=200):
    x, y = np.meshgrid(*[np.linspace(-10, 10, side)] * 2)
    first = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    triangles = (first + [0, 1, side + 1, 0, side + 1, side]).reshape(-1, 3)  # noqa: RUF005
    return Shape(np.stack([x, y, height(x, y)], -1).reshape(-1, 3), triangles, None)


def pictures(shapes, places, draw=None, **view):
    scene = Scene(file_of(shapes), "own", "", [], VIEW | {"is_plain_in_software": True} | view)
    poses = np.array([[[*place, 0, 0, 0, 1]] for place in places], np.float32)
    held = {"origin": np.zeros(3), "variants": np.zeros(1, int), "clip": {"robot": poses}}
    process = DrawingProcess(cloudpickle.dumps(draw or MujocoDraw()), lambda: False)
    with contextlib.closing(process):
        process.start()
        return [process(Request("own", held | {"poses": {"robot": x}}, 1, scene)) for x in poses]


def test_a_robot_in_a_pit_is_not_hidden():
    pit = ground(lambda x, y: 3.0 * (np.maximum(abs(x), abs(y)) > 0.8))
    flat, deep = (
        coloured(pictures([floor, ROBOT], [(0, 0, 0.4)], followed="robot")[0], "red").sum()
        for floor in (ground(lambda x, y: 0 * x), pit)
    )
    assert deep > 0.7 * flat > 100


def test_leaving_out_the_pieces_beyond_the_view_changes_no_pixel():
    draw = MujocoDraw()

    def draw_all(request):  # in the drawing process
        PosedShapes._affordable_far = lambda self, camera: 2.2
        PosedShapes.in_view = lambda self, camera: np.ones(len(self.pieces), bool)
        return draw(request)

    scene = [ground(lambda x, y: 0.2 * np.sin(5 * x) * np.cos(4 * y)), ROBOT]
    places = [(x, -x / 2, 0.6) for x in (-9.5, -3, 0, 8)]
    found = pictures(scene, places, followed="robot")
    assert np.array_equal(found, pictures(scene, places, draw_all, followed="robot"))


def test_with_nothing_to_follow_the_whole_path_is_in_view():
    for picture in pictures([ROBOT], [(0, 0, 0), (1, 2, 0), (0, -1, 1.5)]):
        red = coloured(picture, "red")
        assert red.sum() == red[1:-1, 1:-1].sum() > 10


def test_a_damaged_file_is_named():
    with pytest.raises(CannotDraw, match=r"own\.shapes is damaged"):
        MujocoDraw()(Request("own", {}, 1, Scene(file_of([ROBOT])[:99], "own", "", [], VIEW)))


@pytest.mark.parametrize("places", [[(10, 10, 10)] * 3, [(0.5, 0, 0)] * 2 + [(300, 0, 0)]])
def test_an_object_that_is_parked_or_thrown_far_away_does_not_shrink_the_robot(places):
    centres = np.array([[(0, 0, 0), (0, 0, 0.6), place] for place in places], float)
    chosen = framing.standing(centres, np.full(3, 0.2), np.array([True, True, False]), 0.4)
    assert (chosen.distance < 2, np.abs(chosen.lookat).max() < 0.5) == (True, True)
