"""What must hold once an example has swept the digits' learning rate and registered the best."""

import urllib3

from support.local_runs import mpiflow_json


def assert_the_best_is_the_one_version(client, mlflow, model, sweep, best, folder):
    trials = [each for each in client.backend.records() if each.job.labels.get("sweep") == sweep]
    assert sorted(each.job.env["LEARNING_RATE"] for each in trials) == ["0.03", "0.1", "0.3"]
    assert [(each.phase, each.attempt.number) for each in trials] == [("Succeeded", 1)] * 3
    assert len({each.collection.model_digest for each in trials}) == 3
    assert best == min(trials, key=lambda each: each.metrics["loss"]).id

    [version] = mlflow.client.search_model_versions(f"name = '{model}'")
    downloaded = mpiflow_json("download", best, folder, "--local")
    assert downloaded["digest"] == version.tags["mpiflow.digest"]
    run, path = version.run_id, version.source.partition("/artifacts/")[2]
    served = urllib3.request("GET", f"{mlflow.url}/get-artifact", fields={"run_id": run, "path": f"{path}/model.npz"})
    assert served.data == (folder / "model.npz").read_bytes()
    return version
