# Each target makes the virtual environment that it needs. It takes Python 3.11+ and nothing else.
#   make demo ARGS="chat.jsonl --agents 4"
#   make test ARGS="-k mailbox" PYTHON=python3.13

NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name $(NEW_ENOUGH) 2>/dev/null && echo $$name && exit; done; echo python3)

.PHONY: demo test lint clean .venv-demo .venv-dev

demo: .venv-demo
	@$</bin/python -m memstore demo $(ARGS)

test: .venv-dev
	$</bin/python -m pytest $(ARGS)

lint: .venv-dev
	$</bin/python -m ruff check .
	$</bin/python -m ruff format --check .
	$</bin/python -m mypy

clean:
	rm -rf .venv-demo .venv-dev dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
	find . -name ".?*" -prune -o -name __pycache__ -prune -exec rm -rf {} +

# The file `made-from` is written last, so a failed or interrupted install is never reused.
MADE_FROM = { pwd -P; echo "$(PYTHON)"; cat pyproject.toml; }
.venv-demo: EXTRA = local
.venv-dev: EXTRA = dev
.venv-demo .venv-dev:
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
	$@/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRA)]"; \
	$(MADE_FROM) > $@/made-from
