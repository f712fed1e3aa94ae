# Each target makes the virtual environment that it needs. It takes Python 3.11+ and nothing else.
#   make demo ARGS="chat.jsonl --agents 4"
#   make test ARGS="-k mailbox" PYTHON=python3.13

NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name $(NEW_ENOUGH) 2>/dev/null && echo $$name && exit; done; echo python3)

# Tests start hundreds of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo support-app test test-long lint topologies storage chaos soak bench live clean .venv-demo .venv-app .venv-dev .venv-bench

demo: .venv-demo
	@$</bin/python -m memstore demo $(ARGS)

# Two replicas of examples/support_app and a worker, until Ctrl-C.
support-app: .venv-app
	@$</bin/python -m examples.support_app $(ARGS)

test: .venv-dev
	$</bin/python -m pytest --numprocesses 3 --dist worksteal -m "not long" $(ARGS)

test-long: .venv-dev
	$</bin/python -m pytest --numprocesses 2 --dist worksteal -m long $(ARGS)

# The behaviour tests again on each of TOPOLOGIES. The server is the first redis-server or valkey-server on PATH.
TOPOLOGIES ?= tls sentinel cluster
topologies: .venv-dev
	set -e; for topology in $(TOPOLOGIES); do \
		MEMSTORE_TEST_TOPOLOGY=$$topology $</bin/python -m pytest --numprocesses 2 --dist worksteal $(or $(ARGS),tests/behaviour); \
	done

# The behaviour tests again, with a key, with everything archived as early as it can be, and with both.
STORAGE ?= sealed archived both
storage: .venv-dev
	set -e; for storage in $(STORAGE); do \
		MEMSTORE_TEST_STORAGE=$$storage $</bin/python -m pytest --numprocesses 2 --dist worksteal -m "not long" $(or $(ARGS),tests/behaviour); \
	done

chaos: .venv-dev
	PYTHONPATH=tests $</bin/python -m chaos $(ARGS)

soak: .venv-dev
	PYTHONPATH=tests $</bin/python -m chaos soak $(ARGS)

bench: .venv-bench
	$</bin/python -m benchmarks.suite $(ARGS)

# Spends money on the Anthropic API, after saying how much and asking. ARGS=--yes skips the question.
live: .venv-dev
	@$</bin/python scripts/live.py $(ARGS)

lint: .venv-dev
	$</bin/python -m ruff check .
	$</bin/python -m ruff format --check .
	$</bin/python -m mypy
	$</bin/python -m mypy examples

clean:
	rm -rf .venv-demo .venv-app .venv-dev .venv-bench dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
	find . -name ".?*" -prune -o -name __pycache__ -prune -exec rm -rf {} +

# The file `made-from` is written last, so a failed or interrupted install is never reused.
MADE_FROM = { pwd -P; echo "$(PYTHON)"; cat pyproject.toml $(PEERS); }
.venv-demo: EXTRA = local
.venv-app: EXTRA = local
.venv-app: PEERS = examples/support_app/requirements.txt
.venv-dev: EXTRA = dev
.venv-bench: EXTRA = local,archive,encryption
.venv-bench: PEERS = benchmarks/requirements.txt
.venv-demo .venv-app .venv-dev .venv-bench:
	@set -e; \
	if [ -x $@/bin/python ] && [ "$$($(MADE_FROM))" = "$$(cat $@/made-from 2>/dev/null)" ]; then exit; fi; \
	if ! "$(PYTHON)" $(NEW_ENOUGH) 2>/dev/null; then \
		echo "memstore needs Python 3.11 or later, and $(PYTHON) is $$("$(PYTHON)" -V 2>&1 | grep '^Python' || echo missing)." >&2; \
		echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.12" >&2; \
		exit 1; \
	fi; \
	echo "Installing memstore[$(EXTRA)] into $@ ..."; \
	rm -rf $@; \
	"$(PYTHON)" -m venv $@; \
	$@/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]" $(PEERS:%=--requirement %); \
	$(MADE_FROM) > $@/made-from
