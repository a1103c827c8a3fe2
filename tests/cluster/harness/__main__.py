"""The test cluster. Run it as tests/cluster/cluster COMMAND.

test [PYTEST_ARGUMENT...]   start a cluster, run the cluster tests in it, and end it
once COMMAND...             start a cluster, run a command in it, and end it
prepare                     only install and build what that needs
up [TRAINER_RELEASE]        start a cluster that stays, for development
run COMMAND...              run a command in it, as its admin
images [NAME...]            rebuild images whose sources have changed, and load them into it
down                        end it
"""

import os
import subprocess
import sys

from cluster.harness import controllers, images, programs
from cluster.harness.host import GPU_NODES, REPOSITORY, announced, side_by_side
from cluster.harness.machine import Machine
from cluster.harness.node import ENFORCER

QUICK = bool(os.environ.get("QUICK"))
"""Leaves out the older releases of Trainer, and the tests that are marked `thorough`."""
DEFAULT_RELEASE, *OLDER_RELEASES = list(controllers.RELEASES)[: 1 if QUICK else None]
OLDER_RELEASE_TESTS = "tests/cluster/test_runtimes_releases.py"
DEVELOPMENT = Machine(os.environ.get("MPIFLOW_TEST_CLUSTER", "development"))


def prepare(*releases):
    """Gives the images' archives."""

    def build_images():
        programs.install_debian_packages()
        return images.build()

    def build_controllers():
        controllers.build(releases)
        if GPU_NODES:
            programs.build(ENFORCER, {})

    programs.check_machine()
    return side_by_side(build_images, programs.install_kubernetes, build_controllers)[0]


def up(release=DEFAULT_RELEASE):
    archives = prepare(release)
    with announced("Starting the cluster"):
        DEVELOPMENT.up(release, archives, detached=True)


def load_images(*names):
    archives = images.build(names or images.RECIPES)
    return DEVELOPMENT.run(
        "sh", "-ec", 'for file; do ctr --namespace=k8s.io images import "$file"; done', "sh", *archives
    )


def pytest(environment, *arguments):
    chosen = ["-m", "not thorough"] if QUICK else []
    return [REPOSITORY / ".venvs" / environment / "bin/python", "-m", "pytest", *chosen, *arguments]


def test(*arguments):
    os.chdir(REPOSITORY)
    airflow_tests = "tests/cluster/airflow_tests"
    suites = [pytest("kfp", "tests/cluster", f"--ignore={airflow_tests}"), pytest("airflow", airflow_tests)]
    suites.append(pytest("kfp", "tests/soak/soak.py"))  # Last, since it restarts the API server.
    if arguments:
        suites = [pytest("airflow" if any(airflow_tests in word for word in arguments) else "kfp", *arguments)]
    if os.environ.get("MPIFLOW_TEST_KUBECONFIG"):
        return max(abs(subprocess.run(suite).returncode) for suite in suites)

    older = [] if arguments else OLDER_RELEASES
    codes = [_in_new_cluster(DEFAULT_RELEASE, prepare(DEFAULT_RELEASE, *older), suites)]
    for release in older:
        archives = images.build(["openmpi4", "openmpi5", "kfp"])
        codes.append(_in_new_cluster(release, archives, [pytest("kfp", OLDER_RELEASE_TESTS)]))
    return max(codes)


def _in_new_cluster(release, archives, suites):
    machine = Machine(f"test-{release}" + "-nodes" * bool(GPU_NODES))
    with announced(f"Starting a cluster with Trainer {release}"):
        machine.up(release, archives, detached=False)
    try:
        return max(abs(machine.run(*suite)) for suite in suites)
    finally:
        machine.down(keep_logs=True)


def main(command="", *arguments):
    os.environ["PATH"] = programs.search_path()
    commands = {
        "test": test,
        "once": lambda *command: _in_new_cluster(DEFAULT_RELEASE, prepare(DEFAULT_RELEASE), [command]),
        "prepare": lambda: not prepare(DEFAULT_RELEASE, *OLDER_RELEASES),
        "up": up,
        "run": DEVELOPMENT.run,
        "images": load_images,
        "down": DEVELOPMENT.down,
    }
    return commands[command](*arguments) if command in commands else __doc__


sys.exit(main(*sys.argv[1:]))
