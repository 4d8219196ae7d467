"""Functions for `--recorder`."""

from torchrec_video import Event, Keep, Recorder, Replay


def small(env, **options):
    fell = Event("terms/termination", before=5, after=0, limit=2, per=10**6, name="fell")
    options = {"event_trigger": fell, "data": ["action", "terms"]} | options
    return Recorder("videos", render=Replay.mujoco(size=64), **options)


def raising(env):
    return Recorder("videos", video_length=env.episode_lenght)


def failing_later(env):
    def trigger(step):
        if step == 30:
            raise KeyError("curriculum")
        return step == 0

    return [
        small(env, event_trigger=None, step_trigger=trigger, video_length=5, tag="a"),
        small(env),
    ]


def resuming(env):
    fell = Event("terminated", before=1, after=0, limit=1, per=1, name="fell")
    return small(env, event_trigger=fell, keep=Keep(last=2, resume=True))
