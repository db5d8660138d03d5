PYTHON ?= python3
BIN := .venv/bin
DEMO := demo/shapes.data demo/shapes.cfg
DEMO_WEIGHTS := demo/backup/shapes_final.weights

.PHONY: install demo test lint cfg bench
.DELETE_ON_ERROR:

install: .venv/installed

.venv/installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	@# OpenCV's default build needs libGL, which servers often lack.
	$(BIN)/python -c "import cv2" 2>/dev/null || { \
		$(BIN)/pip uninstall --yes opencv-python opencv-python-headless && \
		$(BIN)/pip install opencv-python-headless; }
	touch $@

demo: install
	$(BIN)/python -m darknet_py.projects.shapes demo
	$(BIN)/darknet-py detector train $(DEMO) -map -dont_show
	$(BIN)/darknet-py detector test $(DEMO) $(DEMO_WEIGHTS) demo/valid/0002.jpg -thresh 0.5 -dont_show
	$(BIN)/darknet-py detector map $(DEMO) $(DEMO_WEIGHTS)
	@echo "See chart.png and predictions.jpg."

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cfg: install
	$(BIN)/python -m darknet_py.zoo cfg

bench: install
	$(BIN)/python benchmarks/training.py
