"""A policy divides by zero now and then. The clip's numbers show where the NaN came from."""

import gymnasium
import numpy as np

from torchrec_video import Event, Recorder

went_nan = Event(lambda step: np.isnan(step["observation"]).any(), before=20, after=0, name="nan")
recorder = Recorder(
    "videos/nan",
    render=lambda env: (
        env.render() if np.isfinite(env.state).all() else np.zeros((500, 500, 3), "u1")
    ),
    event_trigger=went_nan,
    data=["action", "observation", "gain"],
)
env = recorder.wrap(gymnasium.make("Pendulum-v1", render_mode="rgb_array"))
observation, _ = env.reset(seed=0)
for step in range(40):
    with np.errstate(invalid="ignore"):
        gain = np.float32(step - 30) / np.float32(abs(step - 30))  # 0 / 0 at step 30
    recorder.note(gain=gain)
    observation, *_ = env.step(gain * observation[2:])
env.close()

(clip,) = recorder.dump()
data = clip.data()
frame = np.isnan(data["observation"]).any(1).argmax()
print(f"{clip.path} goes NaN at frame {frame}, which is step {data['episode_step'][frame]}.")
action, gain = data["action"][frame - 1], data["gain"][frame - 1]
print(f"The action before it was {action}, from a gain of {gain}.")
