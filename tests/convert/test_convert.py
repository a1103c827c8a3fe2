"""`mpiflow convert`, on manifests like those that vendors publish."""

import itertools
import json
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from mpiflow import MPIJob
from mpiflow.convert import convert
from mpiflow.errors import BadInput
from support.documents import places, with_value
from support.local_runs import mpiflow, printed

BUSY = """
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata: {name: research}
---
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  generateName: 7B.Pretrain-
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: research, kueue.x-k8s.io/priority-class: high, team: vision}
  annotations: {owner: ana}
spec:
  slotsPerWorker: 4
  runPolicy: {backoffLimit: 5, activeDeadlineSeconds: 5400, ttlSecondsAfterFinished: 0}
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          initContainers: [{name: limits, image: busybox, command: [sh, -c, ulimit -l unlimited]}]
          containers:
            - name: start
              image: registry.example/train:1
              env:
                - {name: PATH, value: "$PATH:/opt/fabric/bin"}
                - {name: LD_LIBRARY_PATH, value: "/opt/fabric/lib:$LD_LIBRARY_PATH"}
                - {name: EPOCHS, value: "3"}
                - {name: TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
              command: [/opt/mpi/bin/mpirun]
              args: [--allow-run-as-root, -np, "12", -x, PATH, -x, HCA==mlx5_0, --mca, pml, ^ucx, ./fit, -n, $(EPOCHS)]
              resources: {requests: {cpu: 2, memory: 1Gi}}
    Worker:
      replicas: 3
      template:
        labels: {misplaced: "yes"}
        spec:
          hostNetwork: true
          nodeSelector: {pool: big}
          tolerations: [{key: gpu, operator: Exists}]
          imagePullSecrets: [{name: registry}]
          runtimeClassName: fast
          resourceClaims: [{name: link, resourceClaimTemplateName: domain}]
          volumes:
            - {name: shm, emptyDir: {medium: Memory}}
            - {name: scratch, emptyDir: {}}
            - {name: data, persistentVolumeClaim: {claimName: corpus}}
          containers:
            - name: work
              image: registry.example/train:1
              command:
              args: [/usr/sbin/sshd, -De]
              env: [{name: TOPOLOGY, value: /etc/topology.xml}]
              envFrom: [{secretRef: {name: wandb}}]
              securityContext: {privileged: true, runAsUser: 0}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
                - {name: scratch, mountPath: /scratch}
                - {name: data, mountPath: /data, readOnly: true}
              resources:
                requests: {cpu: 30}
                limits: {memory: 200G, amd.com/gpu: 4, rdma/ib: 2, example.com/efa: 8, hugepages-2Mi: 512Mi}
                claims: [{name: link}]
            - {name: agent, image: registry.example/agent:1}
"""


def manifest(*command, image="registry.example/train:1", **spec):
    def replica(**container):
        return {"template": {"spec": {"containers": [{"name": "main", "image": image, **container}]}}}

    replicas = {"Launcher": replica(command=list(command)), "Worker": replica() | {"replicas": 2}}
    head = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "fit"}}
    return json.dumps(head | {"spec": {"slotsPerWorker": 2, "mpiReplicaSpecs": replicas, **spec}})


def script(text, **options):
    return convert(manifest("/bin/bash", "-lc", text, **options))


def test_a_busy_manifest_becomes_fields_and_patches():
    job = convert(BUSY).job.to_dict()

    patch = job.pop("pod_patch")["worker"]["spec"]
    assert job == {
        "name": "b-pretrain",
        "image": "registry.example/train:1",
        "command": ["./fit", "-n", "3"],
        "workers": 3,
        "slots_per_worker": 4,
        "resources": {
            "cpu": "30",
            "memory": "200G",
            "gpus": 4,
            "gpu_resource": "amd.com/gpu",
            "extended": {"example.com/efa": "8", "hugepages-2Mi": "512Mi"},
        },
        "launcher": {"cpu": "2", "memory": "1Gi"},
        "mpirun_flags": ["--mca", "pml", "^ucx"],
        "env": {
            "TOPOLOGY": "/etc/topology.xml",
            "PATH": "$PATH:/opt/fabric/bin",
            "LD_LIBRARY_PATH": "/opt/fabric/lib:$LD_LIBRARY_PATH",
            "EPOCHS": "3",
            "HCA": "=mlx5_0",
        },
        "secrets": ["wandb"],
        "scheduling": {
            "queue": "research",
            "priority": "high",
            "node_selector": {"pool": "big"},
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
        },
        "rdma": {"resource": "rdma/ib", "count": 2, "allow_tcp": True},
        "volumes": [{"mount": "/data", "pvc": "corpus", "read_only": True}],
        "pull_secrets": ["registry"],
        "labels": {"team": "vision"},
        "max_restarts": 5,
        "timeout": "1h30m",
    }
    assert patch["containers"] == [
        {
            "name": "node",
            "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}],
            "resources": {"claims": [{"name": "link"}]},
            "securityContext": {"privileged": True, "allowPrivilegeEscalation": True},
            "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
        }
    ]
    assert {"name": "scratch", "emptyDir": {}} in patch["volumes"]
    assert patch["initContainers"] == [
        {"name": "agent", "image": "registry.example/agent:1", "restartPolicy": "Always"}
    ]
    assert (patch["runtimeClassName"], patch["resourceClaims"][0]["name"]) == ("fast", "link")


@pytest.mark.parametrize(
    "named",
    [
        *("7B.Pretrain", "-n vision", "annotations.owner", "ttlSecondsAfterFinished", "/opt/mpi/bin", "env.PATH"),
        *("$LD_LIBRARY_PATH", "--allow-run-as-root", "(limits)", "Worker.template.labels", "hostNetwork", "sshd -De"),
        *("runAsUser", "LocalQueue research"),
    ],
)
def test_what_is_changed_or_left_out_is_named(named):
    assert named in "\n".join(convert(BUSY).notes)


def test_a_key_added_anywhere_is_carried_or_named():
    *_, document = yaml.safe_load_all(BUSY)
    for place in places(document):
        text = with_value(document, place, lambda old: old | {"novel": "1"} if isinstance(old, dict) else old)
        if "novel" in text and "initContainers" not in place and place[-2:] != ("template", "labels"):
            job, notes = convert(text)  # Those two are left out as a whole.
            assert "novel" in job.to_yaml() + "".join(notes), place


def test_a_wrong_type_anywhere_gives_a_job_or_an_error():
    *_, document = yaml.safe_load_all(BUSY)
    for place, wrong in zip(places(document), itertools.cycle([None, 7, ["x"], {"x": []}])):
        with suppress(BadInput):
            job = convert(with_value(document, place, lambda _, wrong=wrong: wrong)).job
            assert MPIJob.from_text(job.to_yaml()) == job


@pytest.mark.parametrize(
    "words",
    [
        """a "b c" 'd $E' f\\ g "" h\\\ni "j\\"k\\l" #m n""",
        """$A "$A" x${A}y "$EMPTY" $EMPTY "it's" a#b '"' "5$" """,
        """--to="$UNKNOWN/a b" "$(echo "x y")" $((1 + 2)) "$A" """,
    ],
)
def test_a_rank_gets_the_words_that_bash_would_give(words):
    setup, show = "A='1  2'; EMPTY=\n", f"{sys.executable} -c 'import sys; print(sys.argv[1:])'"

    job, _ = script(f"{setup}mpirun -np 4 {show} {words}")

    def output(*command):
        return subprocess.run(command, capture_output=True, check=True, env={"UNKNOWN": "u v"}).stdout

    assert output(*job.command) == output("/bin/bash", "-c", f"{setup}{show} {words}")


def test_a_scripts_settings_are_converted_and_the_rest_is_named():
    job, notes = script(
        """
        set -e; SLOTS=2; FLAGS="--bind-to numa -x DEBUG=1"
        NP=$(($(wc -l < /etc/mpi/hostfile) * SLOTS))
        export RATE=0.1 STAMP=$(date)
        if [ -e /fast ]; then export MODE=fast; fi
        until ssh worker-0 true; do echo "mpirun must wait"; done
        cat > notes <<END
        mpirun isn't here\nEND
        cd /work && SEED=7 mpirun -np $NP -npernode $SLOTS $FLAGS -mca plm_rsh_args "-p 2222" \\
          python fit.py 2>&1 | tee log  # --resume
        """
    )

    assert (job.command, job.slots_per_worker) == (("sh", "-c", "cd /work && exec python fit.py"), 2)
    assert job.env == {"RATE": "0.1", "SEED": "7", "DEBUG": "1"}
    assert job.mpirun_flags == ("--bind-to", "numa")
    for named in ("env.STAMP", "env.MODE", "ssh worker-0", "plm_rsh_args", "tee log", "2>&1"):
        assert named in "\n".join(notes)


def test_compound_commands_are_named_and_their_settings_are_not_carried():
    job, notes = script("case $A in a) export B=1;; esac; for i in 1 2; do { mpirun fit; } > log; done")

    assert (job.command, job.env) == (("fit",), {})
    for named in ("case $A in", "env.B", "for i in 1 2", "> log", "the loop or condition around mpirun"):
        assert named in "\n".join(notes)


@pytest.mark.parametrize(
    ("line", "fields", "named"),
    [
        ("mpiexec.hydra -f hosts -ppn 1 -genv A 1 -genv B=2 fit", {"env": {"A": "1", "B": "2"}, "world_size": 2}, "-f"),
        ("horovodrun -np 4 -H a:2,b:2 --autotune --gloo fit", {"env": {"HOROVOD_AUTOTUNE": "1"}}, "--gloo"),
        ("/entry.sh mpirun --map-by ppr:8:node fit", {"slots_per_worker": 8}, "/entry.sh"),
        ("mpirun -n 2 fit", {"workers": 2, "slots_per_worker": 1}, "starts 2 ranks"),
        ("mpirun -n 1 fit", {"world_size": 1}, "starts 1 ranks"),
        ("mpirun --new 3 --bind-to=core fit", {"mpirun_flags": ("--new", "3", "--bind-to", "core")}, "--new"),
        ("mpirun -np 4 --rankfile ranks -x RANK=0 fit", {"mpirun_flags": (), "env": {}}, "--rankfile"),
    ],
)
def test_other_launchers_and_shapes(line, fields, named):
    job, notes = convert(manifest(*line.split()))

    assert job.command == ("fit",)
    assert {name: getattr(job, name) for name in fields} == fields
    assert named in "\n".join(notes)


def test_a_launcher_that_was_a_worker_becomes_one_and_a_placeholder_is_no_image():
    job, notes = convert(manifest("mpirun", "fit", image="<account>/<image>", runLauncherAsWorker=True))

    assert (job.workers, job.image) == (3, None)
    assert "image: The job has none" in "\n".join(notes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("apiVersion: v1\nmetadata:\n  name: {{ .Release.Name }}-fit\n", "Render it first"),
        ("{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob}", "`mpiflow run FILE` runs it"),
        ("{apiVersion: a/v1, kind: ClusterTrainingRuntime, metadata: {name: ours}}", "`runtime: ours`"),
        ("{apiVersion: v1, kind: Pod, metadata: {name: p}}", "only Pod p"),
        ("name: fit\ncommand: [fit]", "not a Kubernetes manifest"),
        ("", "not a Kubernetes manifest"),
        (f"{manifest('mpirun', 'a')}\n---\n{manifest('mpirun', 'b')}", "2 MPIJobs"),
        (manifest("/train.sh"), "put it in the launcher's command"),
        (manifest("mpirun", "-np"), "middle of -np"),
        (manifest("mpirun", "-n", "1", "a", ":", "b"), "several programs"),
        (manifest("sh", "-c", "mpirun a; mpirun b"), "more than once"),
        (manifest("sh", "-c", "mpirun $FLAGS a"), "has $FLAGS before its program"),
        (manifest("sh", "-c", "mpirun 'a"), "not closed"),
        (manifest("sh", "-c", "if true; then mpirun a"), "fi is missing"),
    ],
)
def test_what_cannot_be_converted_gets_its_cause(text, cause):
    with pytest.raises(BadInput) as error:
        convert(text, "old.yaml")

    assert str(error.value).startswith("old.yaml:")
    assert cause in str(error.value)


def test_the_printed_job_runs(client, tmp_path):
    line = f"cd {tmp_path}; mpirun --tag-output -np 2 -x WORD='a b' sh -c 'echo $WORD in $PWD'"
    done = mpiflow("convert", "-", input=manifest("bash", "-c", line))
    assert "--tag-output" in done.stderr

    run = client.submit(MPIJob.from_text(done.stdout))
    run.wait()

    assert printed(run) == [f"a b in {tmp_path}"] * 2


def test_the_command_gives_json_and_exits_2_for_bad_input(tmp_path):
    (tmp_path / "old.yaml").write_text(BUSY)

    document = json.loads(mpiflow("convert", tmp_path / "old.yaml", "-o", "json").stdout)

    assert (MPIJob.from_dict(document["job"]), document["notes"]) == convert(BUSY)
    assert mpiflow("convert", "-", input="kind: Pod", code=2).stdout == ""


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_or_stdin_that_is_not_utf_8_gets_its_cause(tmp_path, encoding):
    path = tmp_path / "old.yaml"
    path.write_text(f"# caf\xe9{BUSY}", encoding)

    assert f"{path}:1: This is not UTF-8 text" in mpiflow("convert", path, code=2).stderr
    with path.open("rb") as file:
        assert "stdin:1: This is not UTF-8 text" in mpiflow("convert", "-", stdin=file, code=2).stderr
