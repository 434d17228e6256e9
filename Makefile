# Each target sets up what it needs in a virtual environment of its own. Only Python 3.11+ is assumed.
PYTHON ?= python3
CONDA ?= $(if $(shell command -v micromamba),micromamba,conda)
TARGET := $(if $(filter command line,$(origin URL)),$(URL))
# The tests that need no more than the `portable` extra.
PORTABLE := $(addprefix tests/,contract files filesystem gcs http runtime transfer) \
	$(addprefix tests/cli/test_,commands.py cp.py output.py sync.py)

.PHONY: demo test test-lowest test-python lint consumers parity torture bench bench-writers clean

demo: .venv-emulator/ready
ifeq ($(TARGET),)
	.venv-emulator/bin/stitchfs emulator --bucket demo -- .venv-emulator/bin/python examples/tour.py gs://demo
else
	.venv-emulator/bin/python examples/tour.py "$$URL"
endif

test: .venv-dev/ready
	.venv-dev/bin/pytest -n auto --maxprocesses 8 $(ARGS)

test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -n auto --maxprocesses 8 $(or $(ARGS),$(PORTABLE))

# The environment is made anew, since PYTHON may be another than last time.
test-python:
	rm -rf .venv-portable
	$(MAKE) .venv-portable/ready
	.venv-portable/bin/pytest -n auto --maxprocesses 8 $(or $(ARGS),$(PORTABLE))

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/mypy --platform win32 --cache-dir .mypy_cache/win32
	.venv-dev/bin/lint-imports

consumers: .venv-consumers/ready
	.venv-consumers/bin/pytest tests/libraries $(ARGS)

parity: .venv-dev/ready $(if $(shell command -v gcloud),,.venv-gcloud/bin/gcloud)
	PATH="$$PATH:$(CURDIR)/.venv-gcloud/bin" .venv-dev/bin/pytest tests/parity -n auto --maxprocesses 8 $(ARGS)

.venv-gcloud/bin/gcloud:
	$(CONDA) create --yes --prefix "$(CURDIR)/.venv-gcloud" --override-channels -c conda-forge google-cloud-sdk=588

torture: .venv-emulator/ready .venv-dev/ready
	.venv-emulator/bin/python -m tests.torture --releases $(ARGS)
	.venv-emulator/bin/python -m tests.torture --counters
	.venv-emulator/bin/python -m tests.torture --without-commit-list --records 1000 --threads 1
	.venv-dev/bin/python -m tests.torture_zonal

bench-writers: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.writers $(ARGS)

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv-emulator .venv-dev .venv-bench .venv-consumers .venv-gcloud .venv-lowest .venv-portable

# Our own dependencies are held at their floors, and the tests' tools must fit around them.
# pandas 3 refuses an old fsspec, but does not declare that.
.venv-lowest/ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet --disable-pip-version-check uv
	.venv-lowest/bin/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct --no-deps \
		--extra emulator --output-file .venv-lowest/floors.txt pyproject.toml
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --constraints .venv-lowest/floors.txt \
		--editable '.[portable]' 'pandas<3'
	touch $@

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
