RUN := uv run --all-extras
PYTEST := $(RUN) pytest
unexport PYTHONDONTWRITEBYTECODE
# These start the most processes. The promises' own tests stay in the main suite.
PROCESSES := tests/delegation tests/embedded tests/transport tests/cli/test_demo.py tests/cli/test_example.py \
	tests/goals/test_crashes.py tests/telemetry/test_processes.py \
	$(filter-out %/test_promises.py,$(wildcard tests/processes/test_*.py))

.PHONY: test lint check test-processes test-hosted test-docs test-slow test-fuzzing test-replay test-guards test-ledger test-rocketmq test-s3 test-prometheus test-browser test-models test-chat test-installs test-chaos chaos rocketmq rocketmq-stop bench api-snapshot stored-ledger

test:  ## The main suite. It starts its own PostgreSQL.
	$(PYTEST) -n 3 --dist worksteal $(addprefix --ignore=,$(PROCESSES))

test-processes:  ## Workers, servers and coding agents that are killed, frozen and cut off.
	$(PYTEST) -n 3 --dist worksteal $(PROCESSES)

# The embedded database is runlane's own server, so nobody else hosts it.
test-hosted:  ## Both of those through PgBouncer, as no superuser, on a server in another time zone.
	$(PYTEST) -n 3 --dist worksteal --hosted --ignore=tests/embedded

lint:
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

check: lint test test-processes

test-ledger:  ## For trying another PostgreSQL: set RUNLANE_POSTGRES_BIN.
	$(PYTEST) -n 2 tests/ledger tests/client tests/workers

test-docs:  ## The examples of the README and the manual. Needs curl and openssl.
	$(PYTEST) -n 3 --dist worksteal tests_services/docs

test-slow:  ## Long scenarios. Needs PgBouncer.
	$(PYTEST) tests_services/slow

test-fuzzing:  ## Schemathesis against a real server. RUNLANE_TEST_SEED and RUNLANE_TEST_EXAMPLES vary it.
	$(PYTEST) tests_services/api

test-replay:  ## Generated handlers, crashed at every write. RUNLANE_TEST_SEED and RUNLANE_TEST_EXAMPLES vary it.
	RUNLANE_TEST_EXAMPLES=$${RUNLANE_TEST_EXAMPLES:-300} $(PYTEST) tests/workers/replay/generated

test-guards:  ## Removes each promise's guard in a copy of the source, and expects its test to fail.
	$(RUN) python -m tests.guards

test-rocketmq:  ## Starts a broker of its own. Needs Java 17, Maven and a C compiler.
	$(PYTEST) tests_services/rocketmq

test-s3:  ## Needs SeaweedFS: `weed` on PATH, or its path in RUNLANE_TEST_WEED.
	$(PYTEST) tests_services/s3

test-prometheus:  ## Needs `prometheus` and `promtool` on PATH.
	$(PYTEST) tests_services/prometheus

test-browser:  ## The console in a real browser. Needs `chromium` on PATH.
	$(PYTEST) tests_services/browser

test-models:  ## The local decision models, downloaded from the Hugging Face hub.
	$(PYTEST) tests_services/models

test-chat:  ## An agent on a real small model from the hub. Needs `llama-server` on PATH, or its path in RUNLANE_TEST_LLAMA.
	$(PYTEST) tests_services/chat

test-installs:  ## The demo from a built wheel and from git, each with no other package, outside the checkout.
	bash .ci/installs

test-chaos:  ## Short trials under faults, and the proof that their checker can fail. Needs what `make chaos` needs.
	$(PYTEST) tests_services/chaos

chaos:  ## Takes options, as in ARGS="--transport postgres". Needs faketime, and what test-rocketmq needs.
	$(RUN) python -m chaos $(ARGS)

api-snapshot:  ## Records additions to the public API.
	$(RUN) python -m tests.compatibility.refresh_api $(ARGS)

stored-ledger:  ## Stores a ledger of this schema revision. ARGS=--unreleased replaces one.
	$(RUN) python -m tests.compatibility.store_ledger $(ARGS)

rocketmq:
	$(RUN) python -m infra.rocketmq start

rocketmq-stop:
	$(RUN) python -m infra.rocketmq stop

bench:
	$(RUN) python -m benchmarks
