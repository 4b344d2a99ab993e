PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, which must not each compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow typescript lint docs chaos bench clean

run: $(VENV)/.has-run
	$(BIN)/orderloom demo

# Most tests wait on other processes, so there are more workers than cores.
test: $(VENV)/.has-test
	$(BIN)/pytest -q -n 4 --dist worksteal -m 'not slow' $(ARGS)

test-slow: $(VENV)/.has-test
	$(BIN)/pytest -q -n 3 --dist worksteal -m slow --timeout 400 $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

typescript: typescript/node_modules
	cd typescript && npm run --silent lint && npm test --silent

typescript/node_modules: typescript/package.json
	cd typescript && npm install --no-audit --no-fund --ignore-scripts --loglevel=error
	touch $@

docs: $(VENV)/.has-docs
	NO_MKDOCS_2_WARNING=1 PATH="$(BIN):$$PATH" mkdocs build

chaos: $(VENV)/.has-test
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	touch $@
