# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
BIN := .venv/bin
HEAVY := .venv-heavy/bin
INSTALL_HEAVY := UV_NATIVE_TLS=1 $(BIN)/uv pip install -q --python $(HEAVY)/python
# The tests start many processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test coverage lint docs docs-assets test-heavy test-libero test-farama test-control test-peers test-versions test-released dist test-dist bench bench-families

demo: .venv/.base
	$(BIN)/wamprobe-gym demo --benchmark pointmass --contexts 12 --seed 7 --output runs/pointmass-demo

test: .venv/.test
	$(BIN)/python -m pytest -n 2

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.lint
	$(BIN)/mkdocs build --strict

# The pictures need Chromium on PATH.
docs-assets: .venv-heavy/.ready
	$(HEAVY)/python -m wamprobe_gym.tools.schemas docs/schemas
	$(HEAVY)/python docs/make_reference.py
	$(HEAVY)/python docs/make_pictures.py

# After the tests have run with coverage on, as .ci/run does.
coverage:
	$(BIN)/coverage combine -q --append
	$(BIN)/coverage report --skip-covered --fail-under 90

# The last release's documented examples run on today's code, and no released fixture was changed.
test-released: .venv/.test
	$(BIN)/python -m pytest tests/released

# Needs Chromium on PATH.
test-heavy: .venv-heavy/.ready
	$(HEAVY)/python -m pytest tests/heavy

# Pixels need EGL (Debian: libegl1 libgl1 libegl-mesa0 libgl1-mesa-dri).
test-libero: .venv-libero/.ready
	.venv-libero/bin/python $(COVERED) -m pytest tests/envs/libero

# Other people's envs, in the two sets that can be installed together.
test-farama: MORE_TESTS = tests/families/test_metaworld.py
test-farama test-control: test-%: .venv-%/.ready
	FAMILIES=$* .venv-$*/bin/python $(COVERED) -m pytest $(patsubst %,tests/families/test_%.py,family_contract objects $*) $(MORE_TESTS)

test-peers: .venv/.test .venv-openpi/.ready
	OPENPI_PYTHON=$(abspath .venv-openpi/bin/python) $(BIN)/python -m pytest tests/peers/test_openpi_client.py

# The core tests on the newer Pythons, and on the lowest versions that pyproject.toml allows.
test-versions: .venv/.lint
	.ci/versions

dist: .venv/.lint
	rm -rf dist
	$(BIN)/python -m build --outdir dist .
	$(BIN)/wamprobe-gym release-audit dist

test-dist: dist
	.ci/installs

bench: .venv-heavy/.ready .venv-libero/.ready .venv-swm/.ready
	$(HEAVY)/python benchmarks/run.py

bench-families: .venv-farama/.ready .venv-control/.ready
	$(BIN)/python benchmarks/families.py

.venv/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.test .venv/.lint: .venv/.%: .venv/.base
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[$*]'
	touch $@

# pip follows a machine's choice of torch's build, and uv is quicker for the rest.
# Later releases of torchvision don't import beside the CPU build of torch.
.venv-heavy/.ready: .venv/.lint environments/heavy/requirements.txt
	$(PYTHON) -m venv .venv-heavy
	$(HEAVY)/python -m pip install -q --no-deps --no-compile $$(grep '^torch==' environments/heavy/requirements.txt)
	$(INSTALL_HEAVY) -e '.[test]' -r environments/heavy/requirements.txt
	$(INSTALL_HEAVY) --no-deps gym-pusht mbrl==0.2.0 lpips torchvision==0.16.2
	touch $@

.venv-libero/.ready: pyproject.toml $(wildcard environments/libero/*)
	bash environments/libero/setup.sh .venv-libero --test
	touch $@

.venv-farama/.ready .venv-control/.ready: .venv-%/.ready: .venv/.lint $(wildcard environments/families/*)
	bash environments/families/setup.sh $* .venv-$*
	touch $@

.venv-openpi/.ready:
	$(PYTHON) -m venv .venv-openpi
	.venv-openpi/bin/python -m pip install -q openpi-client==0.1.2 typing_extensions
	touch $@

.venv-swm/.ready: benchmarks/peers/stable-worldmodel.txt
	$(PYTHON) -m venv .venv-swm
	.venv-swm/bin/python -m pip install -q torch==2.13.0
	.venv-swm/bin/python -m pip install -q --no-deps -r $<
	touch $@
