# Each target sets up what it needs: a venv by pip, and system packages if they are missing.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
QUICK = -q -n 2 --dist worksteal -m "not slow and not browser and not rare" --hypothesis-profile quick
ON_STAND_IN = CUDA_VISIBLE_DEVICES= $(BIN)/python -m pytest -q -n 2 --dist worksteal \
	-p tests.cuda_stand_in.plugin

.PHONY: demo test test-cuda test-slower test-all test-oldest test-sims test-many-libraries test-mjlab test-jax test-replay \
	test-replay-torchrl test-trainers test-gltf test-isaac bench-isaac bench-3d lint examples bench bench-quick soak ffmpeg screens browser

demo: $(VENV)/.has-demo ffmpeg
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-dev ffmpeg screens
	$(BIN)/python -m pytest $(QUICK)

# The tests in a browser, the slower tests of blocks, states and `run`, and the examples about them.
test-slower: $(VENV)/.has-dev ffmpeg screens browser
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "(slow or browser) and not rare" tests/gallery \
		tests/encode/test_browser.py tests/states tests/launch tests/test_examples.py \
		tests/test_causes.py tests/adapters/test_env_results.py \
		tests/test_blocks.py::test_random_programs_leave_the_same_with_blocks_and_without

# The CUDA path, on a stand-in with real values. `make test` runs it on a card, if there is one.
test-cuda: $(VENV)/.has-dev ffmpeg
	$(ON_STAND_IN) -m "(cuda or stand_in) and not rare"

test-all: $(VENV)/.has-dev ffmpeg screens browser
	$(BIN)/python -m pytest -q -n 2 --dist worksteal
	$(ON_STAND_IN) -m "cuda or stand_in"

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

examples: $(VENV)/.has-examples ffmpeg screens
	set -e; for example in examples/*.py; do echo $$example; $(BIN)/python $$example; done

bench: $(VENV)/.has-bench ffmpeg screens browser
	$(BIN)/python -m benchmarks
	$(MAKE) bench-3d

bench-3d: .venv-mjlab/.has browser
	.venv-mjlab/bin/python -m benchmarks.live

bench-quick: $(VENV)/.has-bench ffmpeg screens browser
	$(BIN)/python -m benchmarks --quick

soak: $(VENV)/.has-bench ffmpeg
	$(BIN)/python -m benchmarks.soak

# The oldest versions that are supported. Tests of what needs newer ones are skipped.
OLDEST_PYTHON ?= python3.10
OLDEST = torch==2.7.1 "torchrl==0.10.*" "numpy==1.26.*" "gymnasium==0.29.*" "av==14.*"
test-oldest: .venv-oldest/.has ffmpeg screens
	.venv-oldest/bin/python -m pytest $(QUICK) tests --ignore tests/gallery

.venv-oldest/.has: pyproject.toml
	PYENV_VERSION=3.10 $(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q --upgrade pip
	PYTHONWARNINGS=ignore .venv-oldest/bin/pip install -q --only-binary av -e ".[demo,test]" $(OLDEST)
	touch $@

# Isaac Lab, mjlab and MuJoCo Playground pin their own MuJoCo.
# ManiSkill's cameras need a newer Mesa than Debian 12 has.
VULKAN = $(CURDIR)/.venv-vulkan
test-sims: $(VENV)/.has-dev ffmpeg screens
	$(MAKE) -j 2 test-isaac test-mjlab test-jax test-many-libraries

test-many-libraries: .venv-sims/.has ffmpeg screens
	! command -v micromamba >/dev/null || test -d $(VULKAN) \
		|| micromamba create -q -y -p $(VULKAN) -c conda-forge mesa-lavapipe
	LD_LIBRARY_PATH=$(VULKAN)/lib VK_ICD_FILENAMES=$$(ls $(VULKAN)/share/vulkan/icd.d/* 2>/dev/null) \
		.venv-sims/bin/python -m pytest -q tests/sims/test_many_libraries.py

# CI runs those that need no further package, in `test-slower`.
test-trainers: .venv-trainers/.has ffmpeg screens
	.venv-trainers/bin/python -m pytest -q -n 2 --dist worksteal tests/launch/test_trainers.py \
		tests/sims/test_other_scripts.py

# Khronos's validator and Blender read what we write.
test-gltf: $(VENV)/.has-dev ffmpeg screens
	dpkg -s blender python3-numpy >/dev/null 2>&1 || sh tools/install-system.sh blender python3-numpy
	npm install --silent --no-audit --no-fund --prefix .venv-gltf gltf-validator
	$(BIN)/python -m pytest -q -m rare tests/states/test_gltf.py

test-mjlab: .venv-mjlab/.has ffmpeg screens
	.venv-mjlab/bin/python -m pytest -q tests/sims/test_mjlab.py tests/sims/test_mjlab_falls.py \
		tests/sims/test_mjlab_factors.py tests/sims/test_mjlab_run.py tests/sims/test_rsl_rl.py

test-jax: .venv-jax/.has ffmpeg screens
	.venv-jax/bin/python -m pytest -q tests/sims/test_playground.py \
		tests/sims/test_torchrl_simulators.py

test-isaac: .venv-isaac/.has $(VENV)/.has-dev ffmpeg screens
	PYTHON_WITHOUT_ISAAC=$(abspath $(BIN))/python \
		.venv-isaac/bin/python -m pytest -q tests/sims/test_isaac_lab.py tests/sims/test_isaac_stage.py

bench-isaac: .venv-isaac/.has ffmpeg screens
	.venv-isaac/bin/python -m benchmarks.isaac_lab

# Isaac Lab 3 runs on Newton without Isaac Sim, and without the client that downloads its assets.
ISAAC_PYTHON ?= python3.12
ISAAC_NEEDS = torch==2.11.0 torchvision==0.26.0 "newton[sim]==1.6.1" warp-lang==1.17.0 usd-core \
	newton-usd-schemas rsl-rl-lib==5.5.1 gymnasium h5py hydra-core lazy_loader prettytable requests \
	rich scipy stable-baselines3 tqdm trimesh
.venv-isaac/.has: pyproject.toml
	PYENV_VERSION=3.12 $(ISAAC_PYTHON) -m venv .venv-isaac
	.venv-isaac/bin/pip install -q --upgrade pip
	PYTHONWARNINGS=ignore .venv-isaac/bin/pip install -q -e ".[test]" $(ISAAC_NEEDS)
	.venv-isaac/bin/pip install -q --no-deps "isaaclab==3.0.*"
	touch $@

# Replayed frames against each library's own. SWEEP=--quick takes one env of each, and
# SWEEP="--pairs FOLDER" saves each env's worst pair.
test-replay: .venv-mjlab/.has .venv-myosuite/.has .venv-robots/.has ffmpeg screens
	$(BIN)/python -m tests.sims.sweep gymnasium suite composer $(SWEEP)
	.venv-robots/bin/python -m tests.sims.sweep robotics metaworld aloha robosuite $(SWEEP)
	.venv-myosuite/bin/python -m tests.sims.sweep myosuite $(SWEEP)
	.venv-mjlab/bin/python -m tests.sims.sweep mjlab $(SWEEP)

# Likewise for TorchRL's own simulators and wrappers. CI has their states in `test-jax` and `test-mjlab`.
test-replay-torchrl: .venv-jax/.has .venv-mjlab/.has ffmpeg screens
	.venv-mjlab/bin/python -m tests.sims.sweep torchrl-mjlab $(SWEEP)
	.venv-jax/bin/python -m tests.sims.sweep torchrl brax playground $(SWEEP)

# Brax's PPO calls a function that JAX 0.10 has dropped. Its envs and mujoco-torch need this MuJoCo.
.venv-jax/.has: PACKAGES = "jax==0.9.*" "brax==0.14.*" "playground==0.2.*" "mujoco-torch==0.2.*" \
	"mujoco==3.6.*" "mujoco-mjx==3.6.*"
# Meta-World pins this MuJoCo, and the others run on it. The pins of their viewers and solvers
# conflict, so only what their envs import is installed.
.venv-robots/.has: PACKAGES = --no-deps "mujoco==3.3.0" "dm_control==1.0.28" "gymnasium==1.2.*" \
	"gymnasium-robotics==1.4.*" "metaworld==3.1.*" "gym-aloha==0.1.*" "robosuite==1.5.*" \
	h5py llvmlite numba opencv-python-headless pettingzoo termcolor
.venv-myosuite/.has: PACKAGES = --no-deps "mujoco==3.11.*" "gymnasium==1.2.*" "myosuite==3.1.*" \
	"myo-sim==0.2.5" colorednoise flatten_dict h5py ml-collections termcolor
.venv-trainers/.has: PACKAGES = crafter opencv-python-headless rl_zoo3 skrl swanlab tianshou
.venv-mjlab/.has: PACKAGES = "mjlab==1.6.*"
.venv-sims/.has: PACKAGES = envpool mani_skill mo-gymnasium pettingzoo pymunk "ray[rllib]" supersuit
SITE = -c "import site; print(site.getsitepackages()[0])"
# These see the main venv's packages after their own, so torch is installed once. They do not see its
# MuJoCo, because two versions on one path mix their modules.
.venv-%/.has: $(VENV)/.has-dev
	$(PYTHON) -m venv --clear .venv-$*
	mkdir .venv-$*/main
	ln -s "$$($(BIN)/python $(SITE))"/* .venv-$*/main
	rm -f .venv-$*/main/mujoco* .venv-$*/main/dm_control*
	printf '%s\n' "$(CURDIR)/.venv-$*/main" "$(CURDIR)" > "$$(.venv-$*/bin/python $(SITE))/main.pth"
	.venv-$*/bin/python -m pip install -q $(PACKAGES)
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --upgrade pip

# setuptools would warn about any editable install. moviepy, which the peers need, goes in without
# its pin on an old Pillow.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	@echo "Installing torchrec_video[$*] into $(VENV). The first time, PyTorch takes a few minutes."
	PYTHONWARNINGS=ignore $(BIN)/pip install -q -e ".[$*]"
	$(if $(filter bench,$*),$(BIN)/pip install -q --no-deps moviepy)
	touch $@

ffmpeg:
	@command -v ffmpeg >/dev/null || sh tools/install-system.sh ffmpeg

# MuJoCo, VMAS and the window need something to draw on. Only Debian's names are known here.
screens:
	@! command -v apt-get >/dev/null || dpkg -s xvfb libosmesa6 libglu1-mesa >/dev/null 2>&1 \
		|| sh tools/install-system.sh xvfb libosmesa6 libglu1-mesa

# The gallery is tested in Chromium and Firefox, and behind nginx. Those tests are skipped where
# they are missing, as on Ubuntu, whose apt has only snaps of the browsers. nginx is installed only
# in a container, because elsewhere its package would start a web server.
browser:
	@command -v chromium >/dev/null || ! grep -qs '^ID=debian' /etc/os-release \
		|| sh tools/install-system.sh chromium
	@command -v firefox-esr >/dev/null || command -v firefox >/dev/null \
		|| ! grep -qs '^ID=debian' /etc/os-release || sh tools/install-system.sh firefox-esr
	@test -x /usr/sbin/nginx || ! grep -qs '^exit 101' /usr/sbin/policy-rc.d \
		|| sh tools/install-system.sh nginx-light
