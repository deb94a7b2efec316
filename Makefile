PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := cli flows tasks pipeline
# uv installs five times as fast as pip.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
TESTED := --constraint constraints.txt
# Without this, uv would take a release that has no wheel here and try to compile it.
WHEELS := --only-binary :all:
export UV_COMPILE_BYTECODE ?= true

# Installs $(1) with the tested versions. Some have no wheel for an Intel Mac or an older macOS.
define install
if $(INSTALL) $(WHEELS) $(TESTED) --dry-run --editable $(1) 2>/dev/null; then \
	$(INSTALL) $(WHEELS) $(TESTED) --editable $(1); \
elif $(INSTALL) $(WHEELS) --editable $(1); then \
	echo "The tested versions in constraints.txt are not to be had here, so others within pyproject.toml's ranges were installed."; \
else \
	echo "The libraries could not be installed. If one lacks a wheel for $$($(BIN)/python -V), use an older Python:" >&2; \
	echo "    rm -r $(VENV) && make PYTHON=python3.13" >&2; \
	exit 1; \
fi
endef

.PHONY: demo install test pytest soak lint docs bench bench-fixed constraints

demo: install
	$(BIN)/chunkwise train demo --effort fast --vectors corpus
	$(BIN)/chunkwise predict demo --top 2 \
		--text "Wait until the coroutine finishes, then close the event loop" \
		--text "Return the MIME type of the message's attachment" \
		--text "Fail the test unless the two objects are equal" \
		--text "Append a child element to the document's root node"

install: $(VENV)/installed

test: $(VENV)/installed-dev
	$(MAKE) --jobs 2 pytest lint docs

# Two at once: a test with servers is itself several processes, and a third such test starves them.
pytest: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

# The long runs with faults and large data, which `make test` leaves out.
soak: $(VENV)/installed-dev
	$(BIN)/pytest -m soak $(ARGS)

lint: $(VENV)/installed-dev build/linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/linked $(BIN)/lint-imports --no-cache

# The manual as a site, in build/site. A broken link or anchor fails the build.
docs: $(VENV)/installed-dev build/linked
	$(BIN)/mkdocs build --strict

# mypy, the import check and the manual cannot follow the package mapping, so they get a tree that mirrors it.
build/linked: Makefile
	rm -rf $@ && mkdir -p $@/chunkwise
	for package in $(PACKAGES); do ln -s ../../../$$package $@/chunkwise/; done

# Needs the `fasttext` command, and the data that docs/benchmarks.md names.
bench: $(VENV)/installed-dev
	$(INSTALL) $(TESTED) --editable ".[bench]"
	$(BIN)/python benchmarks/bench.py $(ARGS)

# Also installs the release be5241e from git, to compare with.
bench-fixed: $(VENV)/installed-dev
	$(BIN)/python benchmarks/fixed.py $(ARGS)

# Pins the newest versions that pyproject.toml allows.
constraints:
	rm -rf build/newest && $(PYTHON) -m venv build/newest
	build/newest/bin/pip install --quiet --editable ".[bench]" uv
	build/newest/bin/pip freeze --all --exclude pip --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "chunkwise needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check $(TESTED) uv

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/uv
	@$(call install,.)
	$(BIN)/python -m compileall -q $(PACKAGES)
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-deps torch==2.13.0  # pip may know a CPU build
	@$(call install,".[dev]")
	$(INSTALL) --no-deps --target build/dask-operator dask-kubernetes==2026.3.0  # The tests read only its schemas.
	$(BIN)/python -m compileall -q $(PACKAGES)
	touch $(VENV)/installed $@
