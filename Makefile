# Each target sets up what it needs: a venv by pip, and system packages if they are missing.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-all test-oldest lint examples bench bench-quick soak ffmpeg screens browser

demo: $(VENV)/.has-demo ffmpeg
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-dev ffmpeg screens browser
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not slow" --hypothesis-profile quick

test-all: $(VENV)/.has-dev ffmpeg screens browser
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

examples: $(VENV)/.has-examples ffmpeg screens
	set -e; for example in examples/*.py; do echo $$example; $(BIN)/python $$example; done

bench: $(VENV)/.has-bench ffmpeg screens browser
	$(BIN)/python -m benchmarks

bench-quick: $(VENV)/.has-bench ffmpeg screens browser
	$(BIN)/python -m benchmarks --quick

soak: $(VENV)/.has-bench ffmpeg
	$(BIN)/python -m benchmarks.soak

# Tests of a backend that is not installed are skipped. For a CPU build of torch, point pip at
# PyTorch's CPU index with PIP_EXTRA_INDEX_URL.
OLDEST_TORCH ?= 2.11.0
OLDEST = .venv-torch$(OLDEST_TORCH)
test-oldest: ffmpeg screens
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install -q -e ".[demo,test]" torch==$(OLDEST_TORCH) torchcodec==0.13.0
	$(OLDEST)/bin/python -m pytest -q -n 2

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

# The gallery is tested in Chromium. Those tests are skipped where it is missing, as on Ubuntu,
# whose apt has only a snap.
browser:
	@command -v chromium >/dev/null || ! grep -qs '^ID=debian' /etc/os-release \
		|| sh tools/install-system.sh chromium
