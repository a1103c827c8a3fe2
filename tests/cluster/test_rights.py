"""Who may do what with a run: the shipped roles, the CRD's rules and the admission policies.

Requests are made with kubectl, as dry runs wherever the answer is all that counts.
"""

import json
import secrets
from functools import cache

import pytest
import yaml

from cluster.harness.host import REPOSITORY
from cluster.harness.mpiflow_controller import NAME, NAMESPACE
from support.cluster_runs import NO_NODE
from support.user_manifests import mpi_job
from support.waiting import until

CONTROLLER = f"system:serviceaccount:{NAMESPACE}:{NAME}"
JOB = {"name": "rights", "image": "none", "command": ["true"], "scheduling": NO_NODE}
MPI_JOB = mpi_job("none", "pass")
TRAIN_JOB = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "spec": {"runtimeRef": {"name": "a"}}}
HOST_ROOT = {"spec": {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}}
GROUPS = {"trainjobs": "trainer.kubeflow.org", "mpijobs": "kubeflow.org", "jobs": "batch", "configmaps": ""}


class Caller:
    """kubectl as one user. Each method gives the server's refusal, or "" if there was none."""

    def __init__(self, space, name):
        self.space, self.name = space, name

    def refusal(self, *arguments, body=None):
        try:
            self.space.kubectl(f"--as={self.name}", *arguments, input=body and json.dumps(body))
        except RuntimeError as error:
            return str(error).partition("\n")[2]
        return ""

    def create(self, body):
        return self.refusal("create", "--dry-run=server", "--filename=-", body=body)

    def submit(self, job=JOB, **spec):
        return self.create(training_run("new", job=job, **spec))

    def change(self, run, **spec):
        patch = json.dumps({"spec": spec})
        return self.refusal("patch", "trainingrun", run, "--dry-run=server", "--type=merge", f"--patch={patch}")

    def may(self, verb, resource, *flags):
        """Asks the authorizer. kubectl says no by failing."""
        refusal = self.refusal("auth", "can-i", verb, resource, *flags)
        assert refusal.partition("\n")[0].partition(" ")[0] in ("", "no"), refusal
        return not refusal


def training_run(name, **spec):
    return {"apiVersion": "mpiflow.dev/v1alpha1", "kind": "TrainingRun", "metadata": {"name": name}, "spec": spec}


def config_map(name, labels):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}}


def bound(space, name, role):
    space.kubectl("create", "rolebinding", name, role, f"--user={name}")
    caller = Caller(space, name)
    until(lambda: caller.may("get", "trainingruns"), "the binding")
    return caller


@pytest.fixture(scope="module")
def alice(bare):
    return bound(bare, "alice", "--clusterrole=mpiflow-user")


@pytest.fixture(scope="module")
def bob(bare):
    return bound(bare, "bob", "--clusterrole=mpiflow-user")


@pytest.fixture(scope="module")
def viewer(bare):
    return bound(bare, "vera", "--clusterrole=mpiflow-viewer")


@pytest.fixture(scope="module")
def controller(bare):
    return Caller(bare, CONTROLLER)


@pytest.fixture(scope="module")
def limited(bare):
    """Makes a caller who may write TrainingRuns, and besides only create the resources that are named."""

    @cache
    def caller(*resources):
        name = f"limited-{secrets.token_hex(3)}"
        rules = [{"apiGroups": ["mpiflow.dev"], "resources": ["trainingruns"], "verbs": ["get", "create", "patch"]}]
        rules += [{"apiGroups": [GROUPS[each]], "resources": [each], "verbs": ["create"]} for each in resources]
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}}
        bare.apply(role | {"rules": rules})
        return bound(bare, name, f"--role={name}")

    return caller


@pytest.fixture(scope="module")
def run(alice):
    """Alice's run, which she has cancelled, so that it starts no pod."""
    body = training_run("alices", job=JOB, key="k", submittedBy="alice", cancel={"by": "alice"})
    assert alice.refusal("create", "--filename=-", body=body) == ""
    return "alices"


def test_a_run_is_submitted_in_the_callers_name_or_in_none(alice, bob, run):
    assert alice.submit() == alice.submit(submittedBy="alice") == ""
    assert "Set spec.submittedBy to bob" in bob.submit(submittedBy="alice")
    assert "Set spec.submittedBy to bob" in bob.change(run, submittedBy="carol")


def test_whoever_changes_the_job_cannot_leave_it_in_the_first_submitters_name(bob, run):
    assert "Set spec.submittedBy to bob" in bob.change(run, job={"command": ["other"]})
    assert bob.change(run, job={"command": ["other"]}, submittedBy="bob") == ""
    assert "Set spec.submittedBy to bob" in bob.change(run, submission=2)
    assert bob.change(run, lease={"seconds": 60, "renewal": "1"}) == ""


def test_a_run_is_cancelled_in_the_callers_name_or_in_none(bob, run):
    assert "Set spec.cancel.by to bob" in bob.submit(cancel={"by": "alice"})
    assert "Set spec.cancel.by to bob" in bob.change(run, cancel={"by": "carol"})
    assert "Set spec.cancel.by to bob" in bob.change(run, cancel={"reason": "words that alice did not write"})
    assert bob.change(run, cancel={"by": "bob"}) == bob.change(run, cancel={"by": None}) == ""


def test_only_the_controller_may_name_another_and_not_even_the_admin(bare, controller):
    migrated = training_run("migrated", job=JOB, submittedBy="alice", cancel={"by": "bob"})

    assert controller.create(migrated) == ""
    with pytest.raises(RuntimeError, match=r"Set spec\.submittedBy"):
        bare.kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(migrated))


@pytest.fixture
def recording_callers(bare):
    """The optional component, in this namespace alone."""
    if "admissionregistration.k8s.io/v1beta1" not in bare.kubectl("api-versions").split():
        pytest.skip("This cluster serves no MutatingAdmissionPolicy.")
    component = REPOSITORY / "runtimes/components/record-callers"
    policy, binding = yaml.safe_load_all(bare.kubectl("kustomize", component))
    here = {"matchLabels": {"kubernetes.io/metadata.name": bare.namespace}}
    binding["spec"]["matchResources"] = {"namespaceSelector": here}

    def fills_in():
        create = ("create", "--dry-run=server", "--output=json", "--filename=-")
        return "submittedBy" in json.loads(bare.kubectl(*create, input=json.dumps(training_run("a", job=JOB))))["spec"]

    bare.apply(policy, binding)
    until(fills_in, "the policy to apply")
    yield
    bare.kubectl("delete", "-k", component)
    until(lambda: not fills_in(), "the policy to go")


@pytest.mark.usefixtures("recording_callers")
def test_the_server_can_fill_in_who_submitted_and_cancelled_a_hand_written_run(bare, alice, bob):
    def names_after(caller, **spec):
        assert caller.refusal("apply", "--filename=-", body=training_run("by-hand", **spec)) == ""
        stored = bare.get("trainingrun", "by-hand")["spec"]
        return stored["submittedBy"], stored.get("cancel", {}).get("by")

    assert names_after(alice, job={"name": "incomplete"}) == ("alice", None)
    assert names_after(bob, job={"name": "incomplete"}, cancel={}) == ("alice", "bob")
    assert names_after(bob, job=JOB, cancel={}) == ("bob", "bob")
    assert names_after(alice, job=JOB, cancel={"reason": "mine"}) == ("bob", "alice")
    assert names_after(alice, job=JOB, cancel={"reason": "mine"}, submission=2) == ("alice", "alice")
    assert "Set spec.submittedBy to bob" in bob.submit(submittedBy="alice")


def test_a_user_writes_no_status_and_no_saved_log(bare, alice, run):
    status = {"status": {"phase": "Succeeded", "submittedBy": "carol"}}
    patch = ("patch", "trainingrun", run, "--subresource=status", "--type=merge", f"--patch={json.dumps(status)}")
    log = {"apiVersion": "mpiflow.dev/v1alpha1", "kind": "TrainingRunLog", "metadata": {"name": f"{run}-1-log"}}
    create = ("create", "--as=alice", "--dry-run=server", "--output=json", "--filename=-")

    assert 'resource "trainingruns/status"' in alice.refusal(*patch)
    assert 'cannot create resource "trainingrunlogs"' in alice.create(log)
    assert "status" not in json.loads(bare.kubectl(*create, input=json.dumps(training_run("new", job=JOB) | status)))


@pytest.mark.parametrize(
    ("job", "enough", "message"),
    [
        (JOB, ["trainjobs"], "create trainjobs"),
        (JOB | {"secrets": ["a"], "rdma": True, "x-note": 1, "manifest": None}, ["trainjobs"], "create trainjobs"),
        (TRAIN_JOB, ["trainjobs"], "create trainjobs"),
        ({"manifest": TRAIN_JOB}, ["trainjobs"], "create trainjobs"),
        (MPI_JOB, ["mpijobs"], "create mpijobs"),
        ({"manifest": MPI_JOB, "max_restarts": 1}, ["mpijobs"], "create mpijobs"),
        (MPI_JOB | {"manifest": TRAIN_JOB}, ["mpijobs"], "create mpijobs"),
        (JOB | {"pod_patch": {"worker": HOST_ROOT}}, ["jobs", "trainjobs"], "sets pod_patch"),
        (JOB | {"rdma": {"ipc_lock": True}}, ["jobs", "trainjobs"], "sets rdma.ipc_lock"),
        (JOB | {"pod_patch.worker": HOST_ROOT}, ["jobs", "mpijobs", "trainjobs"], "key pod_patch.worker"),
        (JOB | {"podPatch": {"worker": HOST_ROOT}}, ["jobs", "mpijobs", "trainjobs"], "key podPatch"),
        ({"manifest.kind": "MPIJob"}, ["mpijobs", "jobs", "trainjobs"], "key manifest.kind"),
    ],
)
def test_a_run_takes_the_rights_to_make_its_pods_oneself(limited, job, enough, message):
    everything_else = sorted({"jobs", "mpijobs", "trainjobs"} - {enough[0]})

    assert limited(*sorted(enough)).submit(job) == ""
    assert message in limited(*everything_else).submit(job)


@pytest.mark.parametrize(
    "change",
    [
        {"job": {"image": "other"}, "submittedBy": None},
        {"submission": 2, "submittedBy": None},
        {"collect": {"id": "1"}},
        {"register": {"id": "1", "to": "https://registry.example", "kind": "mlflow", "secret": "registry"}},
    ],
)
def test_so_does_each_change_that_starts_pods(limited, run, change):
    assert "create trainjobs" in limited().change(run, **change)
    assert limited("trainjobs").change(run, **change) == ""


def test_cancelling_takes_no_right_to_make_pods(limited, run):
    assert limited().change(run, cancel={"by": limited().name}) == ""


def test_a_config_map_can_no_longer_pass_for_a_run(bare, limited):
    writer, record = limited("configmaps"), {"mpiflow.dev/holds": "record"}
    bare.apply(config_map("plain", {}))
    bare.kubectl("create", "role", "relabel", "--verb=get,patch", "--resource=configmaps")
    bare.kubectl("create", "rolebinding", "relabel", "--role=relabel", f"--user={writer.name}")
    until(lambda: writer.may("patch", "configmaps"), "the binding")

    assert writer.create(config_map("new", {})) == ""
    assert "Upgrade mpiflow" in writer.create(config_map("new", record))
    assert "Upgrade mpiflow" in writer.refusal("label", "configmap", "plain", "mpiflow.dev/holds=record")


@pytest.mark.parametrize("code", [f"upload://{'0' * 64}", {"uri": f" UPLOAD://{'0' * 64}"}])
def test_running_uploaded_code_takes_the_right_to_read_it(alice, viewer, limited, code):
    assert alice.submit(JOB | {"code": code}) == ""
    assert "get codeuploads" in limited("trainjobs").submit(JOB | {"code": code})
    assert limited("trainjobs").submit(JOB | {"code": {"uri": "s3://team/code/"}}) == ""
    assert not viewer.may("get", "codeuploads")


def test_a_viewer_reads_runs_and_nothing_else_of_the_namespace(viewer, run):
    assert viewer.refusal("get", "trainingruns,trainingrunlogs,pods") == ""
    assert "Forbidden" in viewer.refusal("get", "configmaps")
    assert "Forbidden" in viewer.refusal("get", "configmap", "mpiflow-config")
    assert "cannot patch" in viewer.change(run, cancel={"by": viewer.name})
    assert "cannot delete" in viewer.refusal("delete", "trainingrun", run)
    assert "cannot create" in viewer.submit()


def test_a_user_reads_one_config_map_and_cannot_do_the_controllers_work(alice):
    assert alice.refusal("get", "configmap", "mpiflow-config") == ""
    assert "Forbidden" in alice.refusal("get", "configmap", "kube-root-ca.crt")
    for right in ("create configmaps", "delete pods", "delete trainjobs", "create networkpolicies", "create events"):
        assert not alice.may(*right.split()), right


def test_the_controller_reads_no_secret(bare, controller):
    assert "Forbidden" in controller.refusal("get", "secret", bare.secret)
    for namespace in (bare.namespace, NAMESPACE):
        rights = controller.space.kubectl("auth", "can-i", "--list", f"--as={CONTROLLER}", f"--namespace={namespace}")
        resources = [line.split()[0] for line in rights.splitlines() if not line.startswith(" ")]
        assert "trainingruns.mpiflow.dev" in resources
        assert [name for name in resources if name.startswith(("secrets", "*", "pods/exec", "serviceaccounts/"))] == []


def test_the_controller_deletes_only_what_mpiflow_made(bare, controller):
    """A run that is named mpiflow-tasks has a NetworkPolicy of that name, and so has the namespace."""
    bare.apply(config_map("ours", {"app.kubernetes.io/managed-by": "mpiflow"}))

    assert controller.refusal("delete", "configmap", "ours", "--dry-run=server") == ""
    for theirs in ("networkpolicy/mpiflow-tasks", "configmap/mpiflow-config"):
        assert "only what mpiflow made" in controller.refusal("delete", theirs, "--dry-run=server")


def test_anyone_may_see_that_a_controller_is_alive_and_no_more(bare):
    stranger, there = Caller(bare, "stranger"), f"--namespace={NAMESPACE}"

    assert stranger.may("get", f"leases/{NAME}", there)
    assert not stranger.may("update", f"leases/{NAME}", there)
    assert not stranger.may("get", "leases/other", there)


def test_a_name_must_fit_its_pods_and_a_key_stays(alice, run):
    assert alice.create(training_run("a" * 39, job=JOB)) == ""
    for name in ("a" * 40, "1st", "with.dot"):
        assert "at most 39 lower-case letters" in alice.create(training_run(name, job=JOB))
    for key in ("other", None):
        assert "key cannot be changed" in alice.change(run, key=key)
