# Every target sets up what it needs under .venvs/. Python 3.11 or later and make are enough to start.
PYTHON ?= python3
UV := .venvs/uv/bin/uv
KFP := .venvs/kfp/bin
AIRFLOW := .venvs/airflow/bin
S5CMD := $(HOME)/.cache/mpiflow-s5cmd
MINIO := $(HOME)/.cache/mpiflow-minio
MLFLOW := $(HOME)/.cache/mpiflow-mlflow
PROMETHEUS := $(HOME)/.cache/mpiflow-prometheus
# Some machines set this, and each of the many processes that tests start would then compile all its imports.
unexport PYTHONDONTWRITEBYTECODE
NPM := $(shell command -v npm)
DASHBOARD := components/mpiflow/web/static/index.html
CHOSEN := $(if $(QUICK),-m 'not thorough')
SOURCE := components/mpiflow initializers/mpiflow_initializers distribution

.PHONY: test-volcano test-vm test-install test-nodes soak bench bench-cluster bench-local bench-transfers bundle images mlflow prometheus compiled demo demo-airflow test test-airflows test-newest-airflow test-oldest-airflow test-cluster test-frameworks test-launchers test-sweeps test-registry test-tracking test-torch lint setup minio install test-tutorial ui dashboard bench-dashboard test-dashboard

demo: .venvs/kfp/ready
	@$(KFP)/python pipelines/demo.py

# UI gives options of `mpiflow ui`: make ui UI="--no-browser --port 9000"
ui: .venvs/kfp/ready dashboard
	@$(KFP)/python dashboard/demo.py $(UI)

demo-airflow: .venvs/airflow/ready
	@$(AIRFLOW)/python dags/demo.py

test: setup minio prometheus mlflow
	$(KFP)/pytest tests --ignore tests/cluster --ignore tests/images --ignore tests/airflow_tests --ignore tests/dashboard -n 3 --dist loadfile $(CHOSEN)
	@$(MAKE) --no-print-directory --jobs 2 test-newest-airflow test-oldest-airflow

# Side by side, since the newest begins with tests that use one core. The oldest's output comes in one piece.
test-newest-airflow: .venvs/airflow/ready
	$(AIRFLOW)/pytest tests/airflow_tests $(CHOSEN)

test-oldest-airflow: .venvs/airflow-2.11/ready
	@output=$$(.venvs/airflow-2.11/bin/pytest tests/airflow_tests -m oldest_airflow 2>&1); status=$$?; printf '%s\n' "$$output"; exit $$status

# Not in CI: all of Airflow's tests on each supported release. AIRFLOWS narrows it: make test-airflows AIRFLOWS=3.0
AIRFLOWS ?= 2.11 3.0 3.1 3.2 3.3
AIRFLOW_VENVS := $(patsubst %-3.3,%,$(AIRFLOWS:%=.venvs/airflow-%))
test-airflows: minio $(AIRFLOW_VENVS:=/ready)
	status=0; for venv in $(AIRFLOW_VENVS); do $$venv/bin/pytest tests/airflow_tests || status=1; done; exit $$status

test-cluster: setup $(if $(QUICK),,dashboard)
	tests/cluster/cluster test
	$(KFP)/pytest tests/images $(CHOSEN)

# Not in CI: it builds the dashboard twice.
test-install: .venvs/kfp/ready
	$(KFP)/pytest tests/release/with_the_dashboard.py

# Not in CI: it emulates a machine whose kernel has Soft-RoCE and NFS.
test-vm: .venvs/kfp/ready
	$(KFP)/pytest tests/vm/rdma.py tests/vm/nfs.py

# Not in CI: it builds Volcano.
test-volcano: .venvs/kfp/ready
	MPIFLOW_TEST_VOLCANO=1 tests/cluster/cluster test tests/cluster/volcano.py

# Not in CI: seven nodes, with NetworkPolicies enforced.
test-nodes: .venvs/kfp/ready
	MPIFLOW_TEST_GPU_NODES=6 tests/cluster/cluster test --timeout=1800 $(addprefix tests/nodes/,placement.py network_policies.py lost_nodes.py)

# FAULTS and SEED are optional.
soak: .venvs/kfp/ready
	@MPIFLOW_TEST_GPU_NODES=6 MPIFLOW_SOAK_FAULTS=$(or $(FAULTS),500) MPIFLOW_SOAK_SEED=$(or $(SEED),$$$$) tests/cluster/cluster test tests/soak/soak.py

# Not in CI: it installs PyTorch, Transformers, Lightning, DeepSpeed and Orbax.
test-frameworks: .venvs/kfp/ready
	python=$$(tests/initializers/checkpoints/frameworks.sh) && MPIFLOW_TEST_TORCH_PYTHON=$$python $(KFP)/pytest tests/initializers/checkpoints/frameworks.py tests/initializers/checkpoints/framework_runs.py tests/manual/transformers_guide.py

# Not in CI: tracked runs under faults, and scripts that use MLflow, Transformers and Lightning.
test-tracking: setup mlflow
	python=$$(tests/initializers/checkpoints/frameworks.sh) \
		&& $(UV) pip install --quiet --python $$python --target .venvs/tracking-clients mlflow-skinny==3.19.0 tensorboard \
		&& MPIFLOW_TEST_TORCH_PYTHON=$$python $(KFP)/pytest tests/lifecycle/tracked_runs.py tests/kfp_tests/tracked_step.py
	$(AIRFLOW)/pytest tests/airflow_tests/tracked_task.py

# Not in CI: it uses the same libraries, for their launchers.
test-launchers: .venvs/kfp/ready
	python=$$(tests/initializers/checkpoints/frameworks.sh) && MPIFLOW_TEST_TORCH_PYTHON=$$python $(KFP)/pytest tests/job/launchers/real_launchers.py

# Not in CI: it installs PyTorch, and makes an image of it.
test-torch: .venvs/kfp/ready
	python=$$(tests/torch_ddp/install.sh) && export MPIFLOW_TEST_TORCH_PYTHON=$$python \
		&& $(KFP)/pytest tests/torch_ddp/local.py && tests/cluster/cluster test tests/torch_ddp/on_cluster.py

# Not in CI: it needs promtool.
.PHONY: test-alerts
test-alerts: .venvs/kfp/ready
	$(KFP)/pytest tests/workflows/alerts.py

# Not in CI: each orchestrator's sweep, with every step retried, into a real MLflow.
test-sweeps: setup mlflow
	$(KFP)/pytest tests/kfp_tests/sweep_and_register.py
	$(AIRFLOW)/pytest tests/airflow_tests/sweep_and_register.py

# The dashboard's screens in Chromium. QUICK=1 runs one test of each.
test-dashboard: .venvs/kfp/ready dashboard
	$(KFP)/pytest tests/dashboard $(CHOSEN)

# Not in CI: the tutorial with the real PyTorch, Transformers and model.
test-tutorial: setup
	python=$$(tests/torch_ddp/install.sh) && files=$$(tests/manual/tutorial.sh $$python) \
		&& MPIFLOW_TEST_TORCH_PYTHON=$$python MPIFLOW_TEST_TUTORIAL=$$files \
		tests/cluster/cluster test tests/cluster/kfp_tests/test_tutorial.py

# Not in CI: the slower cases of registering a model.
test-registry: .venvs/kfp/ready
	$(KFP)/pytest tests/lifecycle/registration_cases.py tests/kfp_tests/registering.py

lint: setup dashboard/node_modules/.package-lock.json
	$(KFP)/ruff check .
	$(KFP)/ruff format --check .
	$(KFP)/mypy $(SOURCE) --exclude mpiflow/airflow/ --exclude mpiflow/demo/files/
	cd components/mpiflow/demo/files && $(CURDIR)/$(KFP)/mypy --config-file= --strict --explicit-package-bases --cache-dir $(CURDIR)/.mypy_cache/demo *.py
	$(AIRFLOW)/mypy components/mpiflow/airflow --cache-dir .mypy_cache/airflow
	$(KFP)/lint-imports
	cd dashboard && npm run --silent lint

dashboard: $(DASHBOARD)

$(DASHBOARD): dashboard/node_modules/.package-lock.json $(shell find dashboard/src ! -name schema.d.ts ! -name api) dashboard/index.html dashboard/vite.config.ts
	@echo "Building the dashboard ..."
	@cd dashboard && npm run --silent build -- --logLevel warn

dashboard/node_modules/.package-lock.json: dashboard/package-lock.json
	@[ -n "$(NPM)" ] || { echo "The dashboard needs Node.js 20.19 or later, with npm. Install that, and run this again." >&2; exit 1; }
	@echo "Setting up dashboard/node_modules ..."
	@cd dashboard && npm ci --prefer-offline --no-audit --no-fund --loglevel error >/dev/null

# What is generated from the source and committed. Tests check that it is current.
compiled: .venvs/kfp/ready
	$(KFP)/python -m mpiflow.kfp components/compiled
	$(KFP)/python pipelines/compile.py
	$(KFP)/python runtimes/generate.py
	$(KFP)/python -m mpiflow.job.schema > docs/job.schema.json
	$(KFP)/python -m mpiflow.web.app > dashboard/openapi.json

setup: .venvs/kfp/ready .venvs/airflow/ready

# They take REGISTRY, IMAGES, PUSH and more, as in: make images REGISTRY=registry.example/ml PUSH=1. See docs/cluster.md.
images bundle install: .venvs/kfp/ready $(if $(NPM),dashboard)
	@$(KFP)/python -m distribution.$@

# One after the other, also under -j. BENCH gives one of them cases and options: make bench-cluster BENCH="submit"
bench:
	@for each in transfers local cluster dashboard; do $(MAKE) --no-print-directory bench-$$each BENCH= || exit; done

bench-local: .venvs/kfp/ready minio
	@$(KFP)/python benchmarks/local $(BENCH)

bench-dashboard: .venvs/kfp/ready dashboard
	@$(KFP)/python benchmarks/dashboard.py $(BENCH)
	@$(KFP)/python benchmarks/dashboard_log.py $(BENCH)

bench-cluster: .venvs/kfp/ready .venvs/airflow/ready
	@[ -d .venvs/sdk ] || $(UV) venv --quiet --python $(PYTHON) .venvs/sdk
	@$(UV) pip install --quiet --python .venvs/sdk kubeflow==0.5.0
	@tests/cluster/cluster once $(KFP)/python benchmarks/load $(BENCH)

bench-transfers: .venvs/kfp/ready minio
	@command -v s5cmd >/dev/null || [ -x $(S5CMD)/bin/s5cmd ] || ! command -v micromamba >/dev/null \
		|| micromamba create --yes --quiet --prefix $(S5CMD) --channel conda-forge s5cmd
	@$(UV) pip install --quiet --compile-bytecode --python $(KFP)/python --target .venvs/obstore obstore==0.12.1
	@$(KFP)/python benchmarks/transfers.py $(BENCH)

# Without MinIO the S3 tests say that they are skipped.
minio:
	@command -v minio >/dev/null || [ -x $(MINIO)/bin/minio ] || ! command -v micromamba >/dev/null \
		|| micromamba create --yes --quiet --prefix $(MINIO) --channel conda-forge minio-server || true

prometheus:
	@command -v prometheus >/dev/null || [ -x $(PROMETHEUS)/bin/prometheus ] || ! command -v micromamba >/dev/null \
		|| micromamba create --yes --quiet --prefix $(PROMETHEUS) --channel conda-forge prometheus || true

# The server, in an environment of its own: mpiflow needs only the client.
mlflow: $(MLFLOW)/ready

$(MLFLOW)/ready: | $(UV)
	@echo "Setting up the MLflow server ..."
	@$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	@$(UV) pip install --quiet --python $(@D) mlflow==3.19.0
	@touch $@

# An older Airflow, beside the packages that it was released with. This fails if one of our lower bounds excludes them.
.venvs/airflow-%/ready: tests/airflow_tests/versions/%.txt pyproject.toml | $(UV)
	@echo "Setting up $(@D) ..."
	@$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	@$(UV) pip install --quiet --no-compile-bytecode --python $(@D) --constraints $< \
		--editable '.[local,airflow]' hypothesis pytest pytest-timeout
	@touch $@

# KFP and Airflow need different Kubernetes clients, so each has an environment of its own.
.venvs/%/ready: pyproject.toml uv.lock | $(UV)
	@echo "Setting up .venvs/$* ..."
	@UV_PROJECT_ENVIRONMENT=.venvs/$* $(UV) sync --quiet --frozen --python $(PYTHON) --extra local --extra mlflow \
		--extra model-registry --extra $*
	@touch $@

$(UV):
	@$(PYTHON) -m venv .venvs/uv
	@.venvs/uv/bin/pip install --quiet --disable-pip-version-check 'uv>=0.8'
