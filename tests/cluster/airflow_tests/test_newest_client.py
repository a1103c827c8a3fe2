"""The lifecycle on the newest Kubernetes client, which Airflow's environment has. The other tests use the oldest."""

from importlib.metadata import version

from cluster.test_api_faults import (  # noqa: F401
    test_cut_streams_expired_watches_and_a_new_client_lose_and_repeat_no_line,
    test_throttling_server_errors_and_lost_replies_still_give_one_run_with_one_attempt,
    theirs,
)
from cluster.test_running import (  # noqa: F401
    test_a_client_that_is_killed_and_started_again_adopts_its_job,
    test_cancelling_gives_the_ranks_their_grace_period_and_leaves_only_the_record,
)
from support.side_by_side import started  # noqa: F401


def test_the_client_is_version_37():
    assert version("kubernetes").startswith("37.")
