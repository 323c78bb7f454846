PYTHON ?= python3
BIN = .venv/bin
WIRE = $(wildcard emulator/wire/*.[ch])

.PHONY: demo test schemas clean

demo: .venv/installed
	$(BIN)/laglab run quickstart

# PYTEST takes options, as in: make test PYTEST="-k audit"
test: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/pytest $(PYTEST)

schemas: .venv/installed
	for kind in $(basename $(notdir $(wildcard schemas/*.json))); do $(BIN)/laglab schema $$kind > schemas/$$kind.json; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py constraints.txt $(WIRE) | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

clean:
	rm -rf .venv build dist *.egg-info emulator/wire/laglab-wire
