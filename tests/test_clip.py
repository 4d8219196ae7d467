import json
import math
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

from tests.kit import Clock, attach, decode, run, scene, transitions, warnings_as
from torchrec_video import Recorder, read_clips


def record(folder, **options):
    env, recorder, _ = attach(Clock([2, 3]), folder, per_episode=True, **options)
    run(env, 4)
    return recorder.dump()


def test_names_sort_in_order_and_say_what_they_show(tmp_path):
    record(tmp_path, per_camera=True, in_keys={"front": "pixels"})
    assert [path.name for path in sorted(tmp_path.glob("*.mp4"))] == [
        "video_000000_env0_ep0_front.mp4",
        "video_000001_env1_ep0_front.mp4",
        "video_000002_env0_ep1_front.mp4",
        "video_000003_env1_ep1_front.mp4",
    ]


@pytest.mark.parametrize("format", ["mp4", "png"])
def test_clips_are_read_back_after_the_folder_has_moved(tmp_path, format):
    clips = record(tmp_path / "old", tag="a/b", format=format)
    assert read_clips(tmp_path / "old") == clips
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert [len(decode(clip.path)) for clip in read_clips(tmp_path / "new")] == [3, 4, 3, 2]


def test_other_files_are_passed_over(tmp_path):
    clips = record(tmp_path)
    for name, text in {"a.json": "[1]", "b.json": "{", "run_000001.json": '{"step": 1}'}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "folder.json").mkdir()
    with warnings_as("error"):
        assert read_clips(tmp_path) == clips


def test_what_a_mac_or_a_file_manager_adds_changes_nothing(tmp_path):
    clips = record(tmp_path)
    for path in list(tmp_path.iterdir()):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    with warnings_as("error"):
        assert read_clips(tmp_path) == clips


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:50],
        lambda text: "",
        lambda text: text.replace('"step": 0', '"step": "x"'),
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"path": "', '"path": "../'),
    ],
)
def test_a_damaged_sidecar_is_named_and_hides_no_other_clip(tmp_path, damage):
    clips = record(tmp_path)
    sidecar = clips[0].path.with_suffix(".json")
    sidecar.write_text(damage(sidecar.read_text()))
    with pytest.warns(UserWarning, match=sidecar.name):
        assert read_clips(tmp_path) == clips[1:]


def test_a_return_of_nan_is_still_strict_json(tmp_path):
    with Recorder(tmp_path, per_episode=True) as recorder:
        recorder(transitions(scene(2), reward=torch.full((2, 1), math.nan)))
    json.loads(next(tmp_path.glob("*.json")).read_text(), parse_constant=pytest.fail)
    assert math.isnan(read_clips(tmp_path)[0].episode_return)


def test_version_1_stays_readable():
    (clip,) = read_clips(Path(__file__).parent / "stored_version_1")
    assert (clip.tag, clip.env, clip.episode_return, clip.terminated) == ("video", 0, 2.0, True)
    assert len(decode(clip.path)) == clip.num_frames == 3


@pytest.mark.parametrize(
    "text", ["my run: 100%", "../../up", "/root", "..", "видео 映像", "a\\b*?", "长" * 300]
)
def test_users_text_stays_text_inside_the_folder(tmp_path, text):
    folder = tmp_path / "a" / "b" / "out"
    recorder = Recorder(folder, text, in_keys={text: "pixels"}, per_camera=True)
    recorder(transitions(scene(2)))
    (clip,) = recorder.dump(text)
    assert (clip.tag, clip.camera) == (f"{text}_{text}", text)
    assert read_clips(folder) == [clip]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [folder in path.resolve().parents for path in files] == [True, True]


@pytest.mark.parametrize(("format", "element"), [("mp4", "video"), ("gif", "img"), ("png", "img")])
def test_a_clip_displays_itself_with_its_names_as_text(tmp_path, format, element):
    name = '"><script>x</script>'
    clip = record(tmp_path, tag=name, in_keys={name: "pixels"}, per_camera=True, format=format)[0]
    elements, texts, parser = {}, [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.update({tag: dict(attributes)})
    parser.handle_data = texts.append
    parser.feed(clip._repr_html_())
    assert set(elements) == {"figure", element, "figcaption"}
    assert f"/{format};base64," in elements[element]["src"]
    assert "".join(texts).count(name) == 2
