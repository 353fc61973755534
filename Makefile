# Each target sets up .venv by itself. `make demo SCAN=path` labels your own scan.
# With OWN_TORCH=1, .venv uses the torch that python3 has, as a Jetson needs. It remembers that.
OWN_PINS := .venv/own-torch.txt
ifdef OWN_TORCH
PYTHON ?= python3
endif
PYTHON ?= $(shell command -v python3.11 || command -v python3.12 || command -v python3.10 || echo python3)
BIN := .venv/bin
TEST_EXTRAS := standalone,drives,view,dev,language,distill,export,spconv
# The tested versions need Python 3.11 or later. On 3.10, pip chooses.
TESTED_PINS = $(shell $(BIN)/python -c "import sys; print('-c constraints.txt' * (sys.version_info >= (3, 11)))")
INSTALL = $(BIN)/pip install --prefer-binary $(or $(shell test -f $(OWN_PINS) && echo "-c $(OWN_PINS)"),$(TESTED_PINS))

# SCAN reaches the shell as a variable, so spaces, quotes and dollars in it stay text.
unexport SCAN
export DEMO_SCAN := $(value SCAN)

.PHONY: demo test lint gpu
.DELETE_ON_ERROR:

demo: .venv/.demo
	$(BIN)/rpvnet demo --out demo_out $${DEMO_SCAN:+-- "$$DEMO_SCAN"}
	@echo "To have the rpvnet command in this shell: source $(BIN)/activate"

test: .venv/.test
	$(BIN)/pytest $(ARGS)

# Every test, since all that name no device take the GPU. `ARGS="-m gpu"` keeps the kernels' own.
# Then each model's inference and training step beside spconv-triton's.
gpu: .venv/.test
	$(BIN)/rpvnet doctor --device cuda
	$(INSTALL) spconv-triton
	$(BIN)/pytest -n 4 $(ARGS)
	$(BIN)/rpvnet bench --train --batch-size 4 $${DEMO_SCAN:+-- "$$DEMO_SCAN"}

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	@$(PYTHON) -c "import sys; (3, 10) <= sys.version_info < (3, 13) or sys.exit('Python 3.10 to 3.12 is needed: make PYTHON=/path/to/python3.11')"
	$(PYTHON) -m venv $(if $(OWN_TORCH),--system-site-packages) .venv

$(OWN_PINS): | $(BIN)/pip
	@grep -q "site-packages = true" .venv/pyvenv.cfg || { echo "Remove .venv, which was built without OWN_TORCH"; exit 1; }
	@$(BIN)/python -c "import torch" || { echo "Install torch for $(PYTHON) first, outside any virtual environment"; exit 1; }
	$(BIN)/pip list --format=freeze | grep -E "^(torch|torchvision|triton)==" > $@

.venv/.demo .venv/.test: $(if $(OWN_TORCH),$(OWN_PINS))

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[standalone,drives]"
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[$(TEST_EXTRAS)]"
	touch $@ .venv/.demo
