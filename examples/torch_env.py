"""256 bouncing balls in pure torch, drawn and composed on the GPU if there is one."""

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase

from torchrec_video import Grid, Recorder

SIDE = 64


class Balls(EnvBase):
    def __init__(self, count, device):
        super().__init__(batch_size=[count], device=device)
        self.observation_spec = Composite(
            pixels=Bounded(0, 1, (count, 3, SIDE, SIDE)), shape=[count]
        )
        self.action_spec = Bounded(-1, 1, (count, 2))
        self.reward_spec = Unbounded((count, 1))
        axis = torch.linspace(-1, 1, SIDE, device=device)
        self.points = torch.stack(torch.meshgrid(axis, axis, indexing="ij"))
        self.colour = 0.3 + 0.7 * torch.rand(count, 3, 1, 1, device=device)

    def _reset(self, tensordict):
        self.position = self.action_spec.rand() * 0.7
        self.velocity = self.action_spec.rand() * 0.05
        return self._observe()

    def _step(self, tensordict):
        velocity = self.velocity + 0.005 * tensordict["action"]
        outward = (self.position.abs() > 0.75) & (self.position * velocity > 0)
        self.velocity = torch.where(outward, -velocity, velocity)
        self.position = self.position + self.velocity
        return self._observe().set("reward", -self.position.norm(dim=1, keepdim=True))

    def _observe(self):
        offset = self.points - self.position[..., None, None]
        distance = offset.square().sum(1, keepdim=True).sqrt()
        pixels = (self.colour * ((0.25 - distance) * SIDE / 2).clamp(0, 1)).clamp(min=0.1)
        return TensorDict(pixels=pixels, batch_size=self.batch_size).update(
            self.full_done_spec.zero()
        )

    def _set_seed(self, seed):
        torch.manual_seed(seed)


device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
recorder = Recorder("videos", "balls", layout=Grid(aspect_ratio=16 / 9, padding=2))
env = Balls(256, device).append_transform(recorder)
data = env.reset()
for _ in range(120):
    _, data = env.step_and_maybe_reset(env.rand_action(data))
print(f"Composed on {device}: {recorder.dump()[0].path}")
