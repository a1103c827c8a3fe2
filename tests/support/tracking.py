"""A real MLflow server behind a proxy that can fail, and ways to read what a run has left there."""

import uuid

import pytest

from support.fault_servers import Reply, Server, forwarding_to


class Tracker(Server):
    """A test has an experiment of its own."""

    def __init__(self, mlflow, host="127.0.0.1"):
        super().__init__(forwarding_to(mlflow.url), host=host)
        self.client, self.experiment = mlflow.client, f"it's {uuid.uuid4().hex}"

    def setting(self, **more):
        return {"mlflow": self.url, "experiment": self.experiment, **more}

    def go_down(self):
        self.fault = lambda request, answer: Reply(503)

    def come_back(self):
        self.fault = None

    def lose_replies(self, *endpoints):
        """The server does the first request to each, and the client is told that it failed."""
        left = self.replies_to_lose = set(endpoints)

        def fault(request, answer):
            reply, endpoint = answer(request), request.path.rpartition("/mlflow/")[2]
            endpoint = "metrics" if b'"metrics"' in request.body else endpoint
            if endpoint not in left:
                return reply
            left.remove(endpoint)
            return Reply(502)

        self.fault = fault

    def runs(self):
        experiment = self.client.get_experiment_by_name(self.experiment)
        return list(self.client.search_runs([experiment.experiment_id])) if experiment else []

    def only_run(self):
        [run] = self.runs()
        return run

    def points(self, key):
        history = [each for run in self.runs() for each in self.client.get_metric_history(run.info.run_id, key)]
        return sorted((each.step, each.value) for each in history)


@pytest.fixture
def tracker(mlflow_server):
    server = Tracker(mlflow_server)
    yield server
    server.close()
