PYTHON ?= python3
# Where to get torch, if not from PyPI. The CPU build: https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=
BIN := .venv/bin
READY := .venv/.installed
INTEROP ?= .venv-interop

.DEFAULT_GOAL := help
.PHONY: help book pdf quick quick-nn quick-rest test unit package-tests book-tests nbval verify lint serve lab alone data notebooks interop bench gpu record networks

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
	"normalnorm needs Python 3.11 or later, and $(PYTHON) is %d.%d. Name a newer one: make book PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --upgrade pip
	$(if $(TORCH_INDEX),$(BIN)/python -m pip install --index-url $(TORCH_INDEX) $$(grep '^torch==' requirements.txt))
	$(BIN)/python -m pip install -r requirements.txt -e .
	touch $@

book: $(READY) ## Build the site in _build/html, with warnings as errors
	$(BIN)/jupyter-book build --warningiserror --keep-going .

pdf: book ## Print the book to _build/normalnorm.pdf, with Chromium
	$(BIN)/python tools/print_book.py

# The parts run two at a time, with a thread each. The output of each waits until it has finished,
# where make can do that.
test: $(READY) ## Run the tests, and re-execute every notebook against its stored outputs
	@echo "Running the tests and the notebooks. This takes about ten minutes on two cores."
	@OMP_NUM_THREADS=1 $(MAKE) --no-print-directory -k -j2 \
		$(if $(filter output-sync,$(.FEATURES)),-O) package-tests nbval book-tests

quick: $(READY) ## Run the package's own tests in about two minutes, without the book's or Triton's
	@OMP_NUM_THREADS=1 $(MAKE) --no-print-directory -k -j2 quick-nn quick-rest

# These start other processes, run the compiler or an interpreter, or test the book.
SLOW := book site viz released/test_manual.py nn/backends/cuda nn/backends/cpu/test_installation.py
QUICK := $(BIN)/python -m pytest -q -k "not (compil or inductor or process or torchrun)" $(SLOW:%=--ignore tests/%)
quick-nn:
	$(QUICK) tests/nn tests/training tests/information
quick-rest:
	$(QUICK) tests --ignore tests/nn --ignore tests/training --ignore tests/information

unit: package-tests book-tests ## Run the tests alone: the package's, the docstrings' and the site's

package-tests: $(READY)
	$(BIN)/python -m pytest --doctest-modules src tests --ignore tests/book --ignore tests/site
book-tests: $(READY)
	$(BIN)/python -m pytest tests/book tests/site

nbval: $(READY) ## Re-execute the notebooks alone
	$(BIN)/python -m pytest --nbval --nbval-current-env book

verify: $(READY) ## Check the paper's mathematics, claim by claim
	@$(BIN)/python -m normalnorm.claims

lint: $(READY) ## Run ruff on all code and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

serve: book ## Serve the site at http://127.0.0.1:8000
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory _build/html 8000

lab: $(READY) ## Open your own copy of the chapters, in notebooks/, with JupyterLab
	$(BIN)/python tools/copy_notebooks.py
	$(BIN)/jupyter-lab notebooks/intro.ipynb --ServerApp.root_dir=. \
		--ContentsManager.pre_save_hook=normalnorm.viz.explorer.save_as_stills

alone: book ## Run each portable notebook in an empty folder (KERNEL=path/to/python for another)
	$(BIN)/python tools/run_alone.py --python $(or $(KERNEL),$(BIN)/python) _build/html/notebooks/*.ipynb

data: $(READY) ## Download CIFAR-10 (170 MB) to NORMALNORM_DATA, or to your cache folder
	$(BIN)/normalnorm data

notebooks: $(READY) ## Re-execute the notebooks (or ONLY=book/name.ipynb) and store their outputs
	$(BIN)/python tools/store_outputs.py $(ONLY)

$(INTEROP)/.installed: interop/requirements.txt pyproject.toml
	$(PYTHON) -m venv $(INTEROP)
	$(INTEROP)/bin/python -m pip install --upgrade pip
	$(if $(TORCH_INDEX),$(INTEROP)/bin/python -m pip install --index-url $(TORCH_INDEX) $$(grep -E '^torch(vision)?==' interop/requirements.txt))
	$(INTEROP)/bin/python -m pip install -r interop/requirements.txt -e .
	touch $@

interop: $(INTEROP)/.installed ## Check the layers with timm, transformers, Lightning and ONNX (in .venv-interop)
	$(INTEROP)/bin/python -m pytest interop
	$(INTEROP)/bin/python benchmarks/subclasses.py

bench: $(READY) ## Time the layers beside torch's, and the flows beside scikit-learn's
	$(BIN)/python benchmarks/layers.py
	$(BIN)/python benchmarks/flows.py
	$(BIN)/python benchmarks/tables.py

gpu: $(READY) ## On a GPU: run its tests and its benchmark, and write their record
	$(BIN)/python benchmarks/gpu.py --record src/normalnorm/recorded/gpu.json

record: $(READY) $(INTEROP)/.installed ## Write src/normalnorm/recorded: the studies' missing runs, and the benchmarks anew
	$(BIN)/normalnorm study all --out src/normalnorm/recorded/studies
	$(BIN)/python benchmarks/layers.py --record src/normalnorm/recorded/layers.json
	$(BIN)/python benchmarks/flows.py --record src/normalnorm/recorded/flows.json
	$(BIN)/python benchmarks/gpu_kernels.py --record src/normalnorm/recorded/gpu-kernels.json
	$(INTEROP)/bin/python -m normalnorm.experiments.fine_tuning src/normalnorm/recorded/fine-tuned
	$(INTEROP)/bin/python -m pytest interop --record
	$(INTEROP)/bin/python benchmarks/subclasses.py --record src/normalnorm/recorded/subclasses.json
	$(INTEROP)/bin/python benchmarks/fine_tuning.py --record src/normalnorm/recorded/fine-tuning.json
	$(INTEROP)/bin/python benchmarks/exported.py --record src/normalnorm/recorded/exported.json

networks: $(READY) ## Diagnose six pretrained networks anew (downloads 1.7 GB), and time diagnose
	$(BIN)/python -m pip install -e ".[networks]"
	$(BIN)/python benchmarks/networks.py _build/networks
	$(BIN)/python benchmarks/diagnosis.py --record src/normalnorm/recorded/diagnosis.json
	mv _build/networks/*.json src/normalnorm/recorded/networks/
