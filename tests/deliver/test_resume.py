import json

import pytest

from tests.deliver.test_keep import FRAME, play, recorder_for, returns
from torchrec_video import Keep


@pytest.mark.parametrize("format", ["gif", "png"])
def test_resume_holds_one_budget_across_restarts_and_keeps_cameras_together(tmp_path, format):
    for total in [1, 9, 2, 3, 4]:
        keep = Keep(last=2, best=1, resume=True)
        with recorder_for(tmp_path, keep, per_camera=True, format=format) as recorder:
            play(recorder, [total], {"a": FRAME, "b": FRAME})
    assert returns(tmp_path) == [9, 9, 3, 3, 4, 4]
    assert len(list(tmp_path.iterdir())) == 12


def test_without_resume_earlier_clips_stay_and_one_warning_names_it(tmp_path):
    play(recorder_for(tmp_path, None), [1, 2, 3])
    with pytest.warns(UserWarning, match="resume=True") as caught:
        play(recorder_for(tmp_path, Keep(max_bytes=9)), [4, 5])
    assert (returns(tmp_path), len(caught)) == ([1, 2, 3, 5], 1)


@pytest.mark.parametrize("is_released", [False, True])
def test_resume_deletes_only_what_this_recorder_wrote(tmp_path, monkeypatch, is_released):
    def record(folder, tag, suffix=None):
        with recorder_for(folder, None, tag=tag) as recorder:
            recorder.start(suffix) if suffix else None
            play(recorder, [1])
        return recorder.dump()[0].path

    own = [record(tmp_path, "video"), record(tmp_path, "video", "eval")]
    record(tmp_path, "video_eval"), record(tmp_path / "sub", "video"), record(tmp_path, "video_1")
    with monkeypatch.context() as patch:
        patch.setenv("RANK", "1")
        record(tmp_path, "video")
    for ending in (".gif", ".json"):  # a copy that the user made to keep it
        text = own[0].with_suffix(ending).read_bytes().replace(b"_ep0.gif", b"_ep0_mine.gif")
        (tmp_path / f"{own[0].stem}_mine{ending}").write_bytes(text)
    (tmp_path / "video_000090.gif").write_text("mine")
    (tmp_path / "video_000090.json").write_text("{")
    for file in tmp_path.rglob("*_ep0*.json") if is_released else ():
        file.write_text(json.dumps(json.loads(file.read_text()) | {"base_tag": None}))
    before = set(tmp_path.rglob("*"))
    play(recorder_for(tmp_path, Keep(max_bytes=1, resume=True)), [2])
    gone = before - set(tmp_path.rglob("*"))
    assert gone == {path.with_suffix(ending) for path in own for ending in (".gif", ".json")}


def test_resume_leaves_alone_a_job_that_began_later(tmp_path):
    recorder = recorder_for(tmp_path, Keep(last=1, resume=True))
    play(recorder_for(tmp_path, None), [1]), play(recorder, [2, 3])
    assert returns(tmp_path) == [1, 3]
