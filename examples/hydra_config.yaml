env: CartPole-v1
steps: 60

recorder:
  _target_: torchrec_video.Recorder
  to: [videos]
  tag: hydra
  render: true
  envs: [0, 1, 2, 3]
  in_keys:
    front: {_target_: torchrec_video.Camera, key: pixels, size: [200, 300]}
  layout: {_target_: torchrec_video.Grid, aspect_ratio: [3, 2]}
  overlays:
    - {_target_: torchrec_video.Label, _args_: [env, return]}
    - {_target_: torchrec_video.Outcome}
    - {_target_: torchrec_video.Plot, key: reward}
  encoding: {_target_: torchrec_video.Encoding, crf: 23, options: {g: 50}}
