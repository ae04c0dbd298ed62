# Every target sets up what it needs in .venv, from a clean clone.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
TORCH := $(shell grep '^torch==' requirements-dev.txt)

.PHONY: demo test docs reference bench test-oldest test-beside test-trackers test-pages test-frameworks

demo: .venv/demo-ready
	$(BIN)/python examples/train.py $(ARGS)

test: .venv/test-ready docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist loadfile

docs: .venv/test-ready
	$(BIN)/mkdocs build --quiet

# The pages that come from the code. `ARGS=--pictures` also draws the presets anew.
reference: .venv/test-ready
	$(BIN)/python docs/generate $(ARGS)

# The adapters' tests on older trainers, each set in a folder that is searched before .venv.
# No plugin is loaded, since the newer huggingface_hub declares one that the older lacks.
test-oldest: export PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1
# transformers 4.46 saves random states that today's torch.load refuses by default.
test-oldest: export TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD = 1
test-oldest: .venv/trainers-oldest/ready .venv/trainers-between/ready
	PYTHONPATH=$(CURDIR)/.venv/trainers-oldest $(BIN)/pytest -q tests/integrations
	PYTHONPATH=$(CURDIR)/.venv/trainers-between $(BIN)/pytest -q tests/integrations

# Resolves lrkit beside five toolkits, and loads a config with HyperPyYAML.
test-beside: $(BIN)/python
	$(INSTALL) uv
	$(BIN)/python tests/install/beside.py

# The readers and the adapters, with the real clients of W&B, MLflow and trackio, offline.
test-trackers: export PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1
test-trackers: .venv/trackers/ready
	PYTHONPATH=$(CURDIR)/.venv/trackers $(BIN)/pytest -q tests/logs/real_trackers.py
	@# A process of its own, since trackio reads its folder's name as it is imported.
	PYTHONPATH=$(CURDIR)/.venv/trackers $(BIN)/pytest -q tests/integrations/real_trackers.py

# The HTML pages in a browser: on a phone, in dark mode and in print. It needs chromium on the PATH.
test-pages: .venv/test-ready
	$(INSTALL) playwright
	$(BIN)/python benchmarks/pages.py build/screenshots

# `lrkit run --fail-fast` on each framework that is installed, healthy and with a seeded fault.
test-frameworks: .venv/test-ready
	$(BIN)/python benchmarks/frameworks.py

bench: .venv/test-ready
	$(BIN)/python benchmarks/core.py
	$(BIN)/python benchmarks/trainers.py
	$(BIN)/python benchmarks/recipes.py
	$(BIN)/python benchmarks/optax_schedules.py
	$(BIN)/python benchmarks/audit.py
	$(BIN)/python benchmarks/logs.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/forecast.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(INSTALL) $(TORCH) --editable .
	touch $@

.venv/test-ready: .venv/demo-ready
	$(INSTALL) --requirement requirements-dev.txt
	@# Only timm's schedulers are compared, and they do not need its torchvision.
	$(INSTALL) --no-deps timm==1.0.32
	touch $@

.venv/trainers-%/ready: tests/integrations/versions/%.txt .venv/test-ready
	rm -rf $(@D)
	$(INSTALL) --no-deps --target $(@D) --requirement $<
	touch $@

.venv/trackers/ready: .venv/test-ready
	rm -rf $(@D)
	$(INSTALL) --target $(@D) wandb==0.32.0 mlflow-skinny==3.19.0 sqlalchemy alembic trackio==0.47.0
	touch $@
