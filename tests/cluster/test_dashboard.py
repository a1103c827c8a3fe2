"""The dashboard's server on a cluster, behind what the OAuth proxy would send. It has no credentials of its own."""

import base64
import io
import json
import os
import re
import tarfile
from datetime import UTC, datetime

import pytest
import yaml

from cluster.harness.host import REPOSITORY
from mpiflow.backends.kubernetes.browse.other_jobs import summary_of_other
from mpiflow.kfp import run_mpi_job
from support.api_proxy import ApiProxy
from support.cluster_runs import FOR_EVER, NO_NODE, NO_WORKSPACE, PATIENCE, shell_job, success_of
from support.downloads import TRAIN
from support.kfp_runs import Try
from support.minio import SETTING_PREFIXES
from support.user_manifests import mpi_job, train_job
from support.waiting import until
from support.web_api import PUBLIC_HOST, served, token_of


@pytest.fixture(scope="module")
def team(cluster):
    cluster.kubectl("apply", "-f", REPOSITORY / "runtimes/dashboard/base/quotas.yaml")
    yield cluster.new_space(gpus=4, config=NO_WORKSPACE | {"dashboard_url": f"https://{PUBLIC_HOST}/"})
    cluster.kubectl("delete", "-f", REPOSITORY / "runtimes/dashboard/base/quotas.yaml")


@pytest.fixture(scope="module")
def server(cluster, tmp_path_factory):
    """An admin's kubeconfig is within its reach, and must make no difference."""
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "ca.crt").write_bytes(base64.b64decode(cluster.server["certificate-authority-data"]))
    options = f"--url=https://{PUBLIC_HOST}", f"--api-server={cluster.server['server']}", "--api-ca=ca.crt"
    options += ("--kfp-run-url=https://kfp.example/{namespace}/runs/{id}",)
    with served(folder, "dashboard", *options, env={"KUBECONFIG": str(cluster.admin_kubeconfig)}) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def user(server, team):
    return server.through_the_proxy(token_of(team.kubeconfig))


@pytest.fixture(scope="module")
def runs(team):
    return f"namespaces/{team.namespace}/runs"


@pytest.fixture(scope="module")
def live(user, team, runs):
    """The path of a run that has printed. The user's reads have filled everything that the server shares."""
    job = shell_job(team, "live", f"""echo '{{"step": 1, "loss": 2}}'; {FOR_EVER}""", resources={"gpus": 3})
    path = f"{runs}/{user.post(runs, {'job': job.to_dict()}, 201)['run']}"
    until(lambda: "ready" in texts(user, path), "the run to print", PATIENCE)
    until(lambda: [row for row in user.get(runs)["items"] if row["workers_running"]], "the list to show it")
    return path


def texts(api, path):
    return [line["text"] for line in api.get(f"{path}/logs")["lines"]]


def with_role(server, space, role, **how):
    return server.through_the_proxy(token_of(space.account(role, **how)))


def test_a_viewer_sees_all_and_changes_nothing(server, team, runs, live):
    viewer = with_role(server, team, "mpiflow-viewer")
    job = {"job": shell_job(team, "refused", "true").to_dict()}
    writes = [("POST", runs), ("DELETE", live), *(("POST", f"{live}/{verb}") for verb in ("cancel", "retry", "stacks"))]

    for method, path in writes:
        assert viewer.error(method, path, 403, job if path == runs else None)["code"] == "forbidden"

    permissions = viewer.get(f"namespaces/{team.namespace}/permissions")
    assert {action for action, allowed in permissions.items() if allowed} == {"read", "logs"}
    assert viewer.get("namespaces") == {"items": [team.namespace], "all": False}
    assert viewer.get(f"{live}/series/loss")["points"] == [[1, 2]]
    assert (viewer.get(live)["phase"], viewer.get(live)["cancelling"]) == ("Running", False)
    name = viewer.get("session")["user"]
    logged = [json.loads(line) for line in server.log.read_text().splitlines() if name in line]
    assert [(each["method"], each["path"], each["status"]) for each in logged] == [
        (method, f"/api/v1/{path}", 403) for method, path in writes
    ]


def test_nothing_is_revealed_to_another_namespace_or_without_a_login(server, bare, team, runs, live):
    outsider, run = server.through_the_proxy(token_of(bare.kubeconfig)), live.rpartition("/")[2]
    parts = ("", "/job", "/events", "/artifacts", "/logs", "/logs/export", "/series", "/ranks", "/report")

    for path in (
        "runs",
        runs,
        f"compare?run={team.namespace}/{run}&run={team.namespace}/{run}",
        *(live + p for p in parts),
    ):
        assert run not in outsider.error("GET", path, 403)["message"]
    unknown = outsider.error("GET", "namespaces/unknown/runs", 403)["message"]
    assert unknown.replace("unknown", team.namespace) == outsider.error("GET", runs, 403)["message"]
    assert outsider.get("namespaces")["items"] == [bare.namespace]
    server.through_the_proxy("not-a-token").error("GET", runs, 401)
    server.with_headers({"Host": PUBLIC_HOST, "X-Forwarded-User": "admin"}).error("GET", runs, 401)
    outsider.with_headers(outsider.headers | {"Host": "rebound.example"}).error("GET", "session", 403)
    by_cookie = outsider.with_headers({"Host": PUBLIC_HOST, "Authorization": f"Bearer {token_of(team.kubeconfig)}"})
    assert by_cookie.error("POST", f"{live}/cancel", 403)["code"] == "cross-site"


@pytest.mark.thorough
def test_a_shared_log_needs_each_readers_own_right_for_as_long_as_they_read(server, user, team, live):
    team.cluster.kubectl("create", "clusterrole", team.namespace, "--verb=get,list,watch", "--resource=trainingruns")
    try:
        without_logs, revoked = with_role(server, team, team.namespace), with_role(server, team, "mpiflow-viewer")
        assert without_logs.get(live)["phase"] == "Running"
        for part in ("logs", "logs/export", "series", "ranks", "report"):
            without_logs.error("GET", f"{live}/{part}", 403)
    finally:
        team.cluster.kubectl("delete", "clusterrole", team.namespace)
    assert "ready" in texts(revoked, live)

    team.kubectl("delete", "rolebinding", revoked.get("session")["user"].rpartition(":")[2])

    until(lambda: revoked.request("GET", f"{live}/logs").status == 403, "the right to lapse")
    assert "ready" in texts(user, live)


@pytest.mark.thorough
def test_readers_of_one_log_share_one_stream(team, live, tmp_path):
    tokens = [token_of(team.account("mpiflow-viewer")) for _ in range(3)]
    with ApiProxy(team.kubeconfig, tmp_path) as proxy:
        address = yaml.safe_load(proxy.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        with served(tmp_path, "dashboard", f"--url=https://{PUBLIC_HOST}", f"--api-server={address}") as server:
            assert all("ready" in texts(server.through_the_proxy(token), live) for token in tokens * 2)

            assert len(until(lambda: [each for each in proxy.requests if "follow=true" in each], "a stream")) == 1


@pytest.mark.thorough
def test_a_job_cannot_name_the_servers_files(user, team, runs, tmp_path):
    job = shell_job(team, "paths", "true").to_dict() | {"code": "/etc", "dataset": "~/data"}

    checked = user.post(f"namespaces/{team.namespace}/validate", {"job": job})

    assert [problem["field"] for problem in checked["problems"]] == ["code.uri", "dataset.uri"]
    assert checked["job"] == job
    for path in (runs, f"namespaces/{team.namespace}/doctor"):
        assert user.error("POST", path, 422, {"job": job})["problems"] == checked["problems"]

    (config := tmp_path / "config.yaml").write_text("num_processes: 3\n")
    line = {"name": "line", "image": team.image, "command": f"accelerate launch --config_file {config} train.py"}
    assert not user.post(f"namespaces/{team.namespace}/validate", {"job": line})["valid"]


@pytest.mark.thorough
def test_the_form_knows_the_quota_and_the_sites_checks(user, team, live):
    if not team.queue:
        pytest.skip("This cluster has no Kueue.")
    job = {"name": "waits", "command": "true", "workers": 2, "resources": {"gpus": 2}}

    checked = user.post(f"namespaces/{team.namespace}/validate", {"job": job})

    assert [problem["field"] for problem in checked["problems"]] == ["image"]
    assert (
        checked["advice"][0]["message"] == "The job asks for 4 GPUs; 1 is free in the queue training, so it will wait."
    )
    assert user.get(f"namespaces/{team.namespace}/queues")["items"][0]["gpus"] == 4


@pytest.mark.thorough
def test_other_jobs_are_listed_and_an_admin_sees_every_namespace(server, user, team, runs, live):
    waiting = train_job("pass", queue=team.queue)
    waiting["spec"]["trainer"]["resourcesPerNode"] = {"limits": {"nvidia.com/gpu": 2}}
    waiting["metadata"] |= {"name": "theirs", "annotations": {"opendatahub.io/username": "team-b"}}
    waiting["spec"]["suspend"] = True
    team.apply(waiting, mpi_job(team.image, "pass", runPolicy={"suspend": True}))
    admin, owner = with_role(server, team, "mpiflow-admin", everywhere=True), with_role(server, team, "cluster-admin")
    jobs, run = f"namespaces/{team.namespace}/jobs", live.rpartition("/")[2]

    def rows():
        return {row["run"]: row for row in user.get(runs)["items"]}

    until(
        lambda: "pi" in rows() and "theirs" in rows() and (not team.queue or "quota" in rows()["theirs"]["detail"]),
        "both",
    )
    assert {name: (row["kind"], row["phase"], row["workers"]) for name, row in rows().items()} == {
        run: ("TrainingRun", "Running", 1),
        "theirs": ("TrainJob", "Queued", 2),
        "pi": ("MPIJob", "Queued", 2),
    }
    assert {run, "theirs"} <= {row["run"] for row in admin.get("runs")["items"]}
    assert admin.get("namespaces")["all"]
    assert [rows()[name]["submitted_by"] for name in ("theirs", "pi")] == ["team-b", ""]
    assert owner.post(f"{live}/stacks")["ranks"] == 3
    running = summary_of_other(team.get("trainjob", f"{run}-1"), (), datetime.now(UTC))
    assert (running.phase, running.workers_running) == ("Running", 1)
    user.error("DELETE", f"{jobs}/TrainJob/theirs", 403)
    assert "an attempt of the run" in owner.error("DELETE", f"{jobs}/TrainJob/{run}-1", 400)["message"]
    owner.call("DELETE", f"{jobs}/TrainJob/theirs", 204)
    until(lambda: "theirs" not in rows(), "it to go")


@pytest.mark.thorough
def test_a_user_cancels_retries_and_deletes_under_their_own_name_with_a_kubeconfig(team, runs, tmp_path):
    body = {"job": shell_job(team, "mine", "true", scheduling=NO_NODE).to_dict(), "key": "one form"}
    with served(tmp_path, "ui", "--no-browser", env={"KUBECONFIG": str(team.kubeconfig)}) as api:
        session, run = api.get("session"), api.post(runs, body, 201)["run"]
        assert api.post(runs, body, 201)["run"] == run
        assert team.client().get(run).dashboard_url() == f"https://{PUBLIC_HOST}/ns/{team.namespace}/runs/{run}"

        api.post(f"{runs}/{run}/cancel")
        ended = until(lambda: (seen := api.get(f"{runs}/{run}"))["phase"] == "Cancelled" and seen, "the cancel")
        assert api.post(f"{runs}/{run}/retry")["attempt"] == 2
        api.call("DELETE", f"{runs}/{run}", 204)

        assert session["namespace"] == team.namespace
        assert ended["submitted_by"] == ended["cancelled_by"] == session["user"]
        until(lambda: api.request("GET", f"{runs}/{run}").status == 404, "the run to go")


@pytest.mark.thorough
def test_a_kfp_step_links_to_its_run_and_the_run_links_back(user, team, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(team.kubeconfig))
    job = shell_job(team, "step", "true").to_yaml()

    code, log = Try(run_mpi_job, tmp_path, job=job, backend="kubernetes", pipeline_run="1234").end()

    assert code == 0, log
    url, namespace, run = re.search(rf"See (https://{PUBLIC_HOST}/ns/(\S+)/runs/(\S+))", log).groups()
    assert f"[Open the run in the dashboard]({url})" in (tmp_path / "summary").read_text()
    assert user.get(f"namespaces/{namespace}/runs/{run}")["links"] == [
        {"label": "Pipeline run", "url": f"https://kfp.example/{team.namespace}/runs/1234"}
    ]


@pytest.mark.thorough
def test_a_folder_of_code_goes_up_and_its_model_comes_down_with_a_kubeconfig(server, cluster, tmp_path, monkeypatch):
    """With no S3 settings, so the files come through a helper pod."""
    for name in [name for name in os.environ if name.startswith(SETTING_PREFIXES)]:
        monkeypatch.delenv(name)
    space, size = cluster.new_space(), 20 << 20
    runs = f"namespaces/{space.namespace}/runs"
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.sh").write_text(TRAIN)
    job = shell_job(space, "folder", "sh train.sh", env={"SIZE": size}).to_dict() | {"code": "src"}

    def ui(kubeconfig):
        env = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull, "KUBECONFIG": str(kubeconfig)}
        return served(tmp_path, "ui", "--no-browser", env=env | {"AWS_SHARED_CREDENTIALS_FILE": os.devnull})

    with ui(space.kubeconfig) as api:
        check = f"namespaces/{space.namespace}/validate"
        assert api.post(check, {"job": job})["problems"] == []
        assert api.post(check, {"job": job | {"code": "nowhere"}})["problems"][0]["field"] == "code"
        success_of(run := space.client().get(api.post(runs, {"job": job}, 201)["run"]))
        clone = api.post(check, {"job": api.get(f"{runs}/{run.id}/job")["job"], "based_on": run.id})
        assert "an earlier run uploaded" in str(clone["advice"])
        model = api.get(f"{runs}/{run.id}/artifacts")["items"][0]
        api.post(model["download"], status=204)
        with tarfile.open(fileobj=io.BytesIO(api.request("GET", model["download"]).data)) as tar:
            assert len(tar.extractfile(f"{run.id}-model/weights.bin").read()) == size
    until(lambda: "mpiflow-download-" not in space.kubectl("get", "jobs", "-oname"), "the helper to go")

    with ui(space.account("mpiflow-viewer")) as viewer:
        assert "role mpiflow-user" in viewer.error("POST", model["download"], 409)["message"]
    deployed = server.through_the_proxy(token_of(space.kubeconfig))
    assert deployed.get(f"{runs}/{run.id}/artifacts")["items"][0] == model | {"download": None}
    assert model["command"] in deployed.error("GET", model["download"], 400)["message"]


@pytest.mark.thorough
@pytest.mark.parametrize("proxy", ["openshift", "oauth2-proxy"])
def test_the_deployment_is_restricted_and_gives_the_dashboard_no_token(team, proxy):
    objects = list(yaml.safe_load_all(team.cluster.kubectl("kustomize", REPOSITORY / "runtimes/dashboard" / proxy)))
    [spec] = (item["spec"]["template"]["spec"] for item in objects if item["kind"] == "Deployment")
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "ui"},
        "spec": spec | {"serviceAccountName": "mpiflow"},
    }

    admitted = json.loads(team.kubectl("create", "--dry-run=server", "-ojson", "-f", "-", input=json.dumps(pod)))

    [dashboard] = (each for each in admitted["spec"]["containers"] if each["name"] == "dashboard")
    assert [mount["name"] for mount in dashboard["volumeMounts"]] == ["tmp", "api-ca"]
    assert "HOST" not in json.dumps([item for item in objects if item["kind"] not in ("Deployment", "ConfigMap")])
