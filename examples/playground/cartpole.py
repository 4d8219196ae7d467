"""MuJoCo Playground's CartpoleBalance, stepped in a scan. It needs `pip install playground`."""

import jax
from mujoco_playground import registry, wrapper

from torchrec_video import Event, Recorder, Replay

ENVS, STEPS = 64, 40

base = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
env = wrapper.wrap_for_brax_training(base, episode_length=150)


@jax.jit
def rollout(state, key):
    def step(state, key):
        action = jax.random.uniform(key, (ENVS, env.action_size), minval=-1, maxval=1)
        state = env.step(state, action)
        return state, (state.data.qpos, action, state.reward, state.done, state.info["truncation"])

    return jax.lax.scan(step, state, jax.random.split(key, STEPS))


tipped = Event(
    lambda step: abs(step["angle"]) > 1, before=80, after=20, limit=2, per=1000, name="tipped"
)
replay = Replay.mujoco(base.mj_model, camera=0, size=(180, 240))
options = {"event_trigger": tipped, "data": "action", "fps": 1 / base.dt}
with Recorder("videos/cartpole", render=replay, **options) as recorder:
    keys = jax.random.split(jax.random.PRNGKey(0), 5)
    state = jax.jit(env.reset)(jax.random.split(keys[0], ENVS))
    recorder.add(state.data)
    for key in keys[1:]:
        state, (qpos, action, reward, done, cut) = rollout(state, key)
        recorder.add_rollout(
            {"qpos": qpos},
            reward=reward,
            terminated=done - cut,
            truncated=cut,
            first=done,  # the wrapper resets within the step
            values={"angle": qpos[..., 1]},
            policy_values={"action": action},
        )

for clip in recorder.dump():
    print(f"env {clip.env:2} tipped at step {clip.step:3}  {clip.path}")
