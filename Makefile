PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.made
LAB_READY := .venv/.lab-ready
READY := .venv/.ready
LLAMA_READY := .venv/.llama-ready
NODE_READY := js/node_modules/.ready
INSTALL := $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Many containers set this. Nothing is compiled at install time, so each new kernel would then compile torch again.
unexport PYTHONDONTWRITEBYTECODE

GPU ?= real
SINCE ?= HEAD
CHANGED = $(shell git diff --name-only $(SINCE); git ls-files --others --exclude-standard)
# The folders and files in tests/ are named after those at the top of the package.
PARTS = $(foreach path,$(filter sparsewidgets/% tests/%,$(CHANGED)),$(basename $(word 2,$(subst /, ,$(path)))))
MIRRORS = $(foreach part,package $(PARTS:test_%=%),tests/$(part)/ tests/test_$(part).py)

.PHONY: lab tools test test-fast test-hub test-gpu test-lowest check format bundles notebooks site

lab: $(LAB_READY)  ## open JupyterLab on the quick start
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_FLAGS) notebooks/00-quick-start.ipynb

test: $(READY)  ## unit, notebook and browser tests, in two processes with a core each
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m "not hub" $(PYTEST_FLAGS)

test-fast: $(READY)  ## the unit tests of the folders that differ from HEAD, or from SINCE=main
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m "not hub" $(PYTEST_FLAGS) \
		$(sort $(wildcard $(filter-out tests/browser/,$(MIRRORS))))

test-hub: $(LLAMA_READY)  ## the tests and the lesson that download real models
	$(BIN)/pytest -m hub $(PYTEST_FLAGS)

test-gpu: export HF_HUB_OFFLINE = 1
test-gpu: $(READY)  ## the tests and the main benchmarks on a CUDA GPU, or with GPU=imitated on an imitation of one
	OMP_NUM_THREADS=1 $(BIN)/pytest tests -n auto --maxprocesses 4 -m "cuda and not hub" --gpu=$(GPU) $(PYTEST_FLAGS)
	$(BIN)/python -m benchmarks.gpu --gpu=$(GPU)

test-lowest:  ## the unit tests at the lowest versions that pyproject.toml allows, in .venv-lowest
	$(PYTHON) scripts/check_lowest_versions.py $(PYTEST_FLAGS)

check: $(READY) $(NODE_READY)  ## linters, type checkers, JS unit tests, freshness of what is generated; needs Node 20
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/payload_types.py --check
	cd js && npm run -s lint && npm run -s types && npm test -s && npm run -s fresh

format: $(READY) $(NODE_READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	cd js && npm run -s format

bundles: $(READY) $(NODE_READY)  ## write js/*/protocol.ts from the Python types, and sparsewidgets/widgets/static from js/
	$(BIN)/python scripts/payload_types.py
	cd js && npm run -s build

notebooks: $(READY)  ## run the notebooks, and store their outputs
	$(BIN)/python scripts/refresh_notebooks.py

site: $(READY)  ## build the manual and the course as a static site with live widgets, in site/
	$(BIN)/python -m scripts.website

tools: $(READY) $(NODE_READY)  ## install what the tests and the checks need

# On Linux, pip's usual torch brings several GB of CUDA libraries. Binder's requirements name the build without them.
$(VENV): constraints.txt
	@$(PYTHON) scripts/check_platform.py
	$(PYTHON) -m venv .venv
	@if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
		$(INSTALL) --no-deps --retries 0 --timeout 15 -r binder/requirements.txt || \
		echo "torch's CPU build could not be fetched, so the usual one is installed. It takes several GB."; \
	fi
	touch $@

$(LAB_READY): $(VENV) pyproject.toml
	$(INSTALL) -e '.[all]'
	touch $@

$(READY): $(VENV) pyproject.toml
	$(INSTALL) -e '.[dev]'
	touch $(LAB_READY) $@

# llama-cpp-python takes about ten minutes to compile, so only the tests that run it install it.
$(LLAMA_READY): $(READY)
	$(INSTALL) -e '.[gguf]'
	touch $@

$(NODE_READY): js/package-lock.json
	cd js && npm ci --no-audit --no-fund
	touch $@
