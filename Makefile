PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-firefox test-lowest lint benchmark pictures

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)-dev
	$(BIN)/pytest -q -n 2

# The viewer's tests in the Firefox on PATH. Later Playwrights use commands that Firefox ESR lacks.
test-firefox: $(READY)-dev
	$(BIN)/pip install -q --upgrade --target .venv/firefox playwright==1.60.0
	TEST_BROWSER=firefox PYTHONPATH=.venv/firefox $(BIN)/python -m pytest -q tests/viz/test_viewer.py

test-lowest:
	PYTHON=$(PYTHON) .ci/test-lowest

lint: $(READY)-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# make benchmark ROOT=data
ROOT ?= data
benchmark: $(READY)-peers
	$(BIN)/python benchmarks/kernel.py --root "$(ROOT)"
	$(BIN)/python benchmarks/samples.py --root "$(ROOT)" --only with_v2 presets
	$(BIN)/python benchmarks/training.py --root "$(ROOT)"

pictures: $(READY)-dev
	$(BIN)/python docs/pictures/draw.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(READY): pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

# Two of OpenCV's packages share the module cv2, so the one with more in it goes in last.
$(READY)-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e ".[dev]"
	$(BIN)/pip install --force-reinstall --no-deps opencv-contrib-python-headless
	touch $(READY) $@

$(READY)-peers: $(READY)-dev
	$(BIN)/pip install setuptools wheel cython
	$(BIN)/pip install --no-build-isolation fast-slic
	touch $@
