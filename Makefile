# Each target sets up what it needs in .venv. Python 3.11 or later: make PYTHON=python3.12 demo
PYTHON ?= python3
BIN = $(CURDIR)/.venv/bin

demo: .venv/has-glowpy
	"$(BIN)/glowpy" compile examples/fashion/fashion.onnx -o build/fashion --embed-weights
	$(CC) -O2 -Wall -Wextra -Ibuild/fashion examples/fashion/classify.c build/fashion/fashion.o \
	    -o build/classify
	build/classify examples/fashion/samples/*.pgm

test: .venv/has-test
	"$(BIN)/python" -m pytest -q -rfEs -n auto --maxprocesses 8 --dist worksteal

conformance: .venv/has-test
	"$(BIN)/python" -m tools.conformance --backend interpreter --backend cpu

# backends/ and loaders/ are inside glowpy only once it is installed, so two checks read a copy.
lint: .venv/has-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/lib build/installed
	"$(BIN)/pip" install -q --no-deps --target build/installed .
	cp pyproject.toml build/installed
	cd build/installed && "$(BIN)/mypy" --cache-dir ../../.mypy_cache -p glowpy
	cd build/installed && "$(BIN)/lint-imports" --no-cache

.venv/has-glowpy: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install -q -e .
	touch $@

.venv/has-test .venv/has-lint: .venv/has-%: .venv/has-glowpy
	"$(BIN)/pip" install -q -e ".[$*]"
	touch $@

.PHONY: demo test conformance lint
.NOTPARALLEL:
