PYTHON ?= python3
BIN := .venv/bin
DEMO := demo/shapes.data demo/shapes.cfg
DEMO_WEIGHTS := demo/backup/shapes_final.weights

.PHONY: install demo test quick-test lint cfg bench bench-training gpu-check gpu-test gpu-twins mock-gpu-test coco docs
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

# One thread each: test processes that all wanted every core would slow each other down.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

quick-test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -p tests.quick --numprocesses auto --maxprocesses 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cfg: install
	$(BIN)/python -m darknet_py.zoo cfg

bench: install
	$(BIN)/python -m benchmarks --darknet "$(DARKNET)" --opencv "$(OPENCV_PYTHON)" $(BENCH_FLAGS)

bench-training: install
	$(BIN)/python -m benchmarks.cpu_training $(BENCH_FLAGS)

# These install nothing, so that they also run on a machine without a network.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:
	$(GPU_PYTHON) -m benchmarks.gpu $(BENCH_FLAGS)

gpu-test:
	$(GPU_PYTHON) -c "import torch; assert torch.cuda.is_available(), 'there is no CUDA GPU here'"
	$(GPU_PYTHON) -m pytest -m cuda

# The same tests and benchmark on the CPU, to try an environment before a GPU is rented.
gpu-twins:
	$(GPU_PYTHON) -m pytest -m cpu_twin
	$(GPU_PYTHON) -m benchmarks.gpu --device cpu --shrink

# MOCK_GPU is a command that runs a CUDA build of Python's torch over a mock runtime.
mock-gpu-test: install
	MOCK_SPILL=2 $(MOCK_GPU) -m pytest -p mock_gpu -m cuda_runtime tests/cuda tests/infer
	TRITON_INTERPRET=1 $(MOCK_GPU) -m pytest -m "not cuda" tests/cuda/test_kernels.py

coco: install
	$(BIN)/darknet-py download coco

docs: install
	$(BIN)/python docs/generate.py
