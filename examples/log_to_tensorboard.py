"""Scalars and videos in TensorBoard. See them with `tensorboard --logdir runs`."""

from torchrl.envs import GymEnv
from torchrl.record import TensorboardLogger

from torchrec_video import Label, Recorder

logger = TensorboardLogger("cartpole", "runs")
recorder = Recorder(logger, "eval/video", render=True, max_size=300, overlays=Label("step"))
env = GymEnv("CartPole-v1", render_mode="rgb_array").append_transform(recorder)

for step in (1000, 2000, 3000):
    rollout = env.rollout(200)
    recorder.dump(step=step)
    logger.log_scalar("eval/return", rollout["next", "reward"].sum(), step)

env.close()
logger.experiment.close()
print("Run `tensorboard --logdir runs` and open the Images tab.")
