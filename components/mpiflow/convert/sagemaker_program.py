"""Converts what a SageMaker training job runs: its entry point, hyperparameters, variables and distribution."""

import re

from mpiflow.convert import launch_line, mpirun, rank_count
from mpiflow.convert.instance_types import Instance
from mpiflow.convert.reader import Reader
from mpiflow.convert.result import Result
from mpiflow.convert.secret_values import is_secret
from mpiflow.errors import BadInput, InvalidJob
from mpiflow.job import variables
from mpiflow.job.command import script_index
from mpiflow.job.sagemaker import BASE
from mpiflow.launch.sagemaker.environment import decode

_OF_THE_OLD_RUN = ("sagemaker_job_name", "sagemaker_enable_cloudwatch_metrics")
_ONE_RANK_FOR_EACH_GPU = ("mpi", "pytorch_ddp", "torch_distributed", "distributed_dataparallel")
_NO_TF_CONFIG = "TF_CONFIG is not set, so each worker would train alone. Build it from SM_HOSTS in the script."
_NO_COUNTERPART = {
    "sagemaker_distributed_dataparallel_enabled": "smdistributed needs SageMaker. Use torch.distributed with nccl.",
    "sagemaker_parameter_server_enabled": _NO_TF_CONFIG,
    "sagemaker_multi_worker_mirrored_strategy_enabled": _NO_TF_CONFIG,
    "sagemaker_pytorch_xla_multi_worker_enabled": "There is no Training Compiler. Each worker runs one process.",
    "sagemaker_s3_output": f"{BASE}/output/intermediate is stored with the run's logs when it ends.",
}
_MODEL_TRAINER = f"{BASE}/input/data/sm_drivers/"


class Program:
    def __init__(self, request: Reader, algorithm: Reader, result: Result) -> None:
        self._result = result
        self._given = request.section("HyperParameters").texts()
        self._env = request.section("Environment").texts()
        self._entrypoint = algorithm.words("ContainerEntrypoint")
        self._arguments = algorithm.words("ContainerArguments")
        groups = decode(self._given.pop("sagemaker_distribution_instance_groups", ""))
        self.instance_groups = list(map(str, groups)) if isinstance(groups, list) else []

    def convert(self, instance: Instance | None) -> None:
        result = self._result
        distribution = next((name for name in _ONE_RANK_FOR_EACH_GPU if self._is_on(f"sagemaker_{name}_enabled")), "")
        if self._entrypoint or self._arguments:  # The training toolkit does not run.
            command, script_mode = self._container_command(), False
        else:
            command, script_mode = self._script(distributed=bool(distribution))
        try:
            result.job = result.job.merged({"command": command, "sagemaker.script_mode": script_mode})
        except InvalidJob as error:
            raise BadInput(f"The entry point cannot be a job's {error}") from None
        if script_mode and distribution:
            self._ranks(distribution, instance)
        elif not result.job.translated_from and (instance is None or instance.gpus > 1):
            result.set("ResourceConfig", "slots_per_worker", 1)
            result.note("slots_per_worker", "As on SageMaker, each worker runs one process, which sees all its GPUs.")
        self._hyperparameters()
        self._variables()

    def _is_on(self, name: str) -> bool:
        return bool(decode(self._given.get(name, "")))

    def _take(self, name: str) -> str:
        """The toolkit also reads its settings from the environment."""
        in_env, given = self._env.pop(name.upper(), ""), decode(self._given.pop(name, ""))
        return in_env or ("" if given is None else str(given))

    def _script(self, *, distributed: bool) -> tuple[list[str], bool]:
        result, program, code = self._result, self._take("sagemaker_program"), self._take("sagemaker_submit_directory")
        if code.startswith("s3://"):
            result.set("sagemaker_submit_directory", "code", code)
        elif code.startswith("file://"):
            result.set("sagemaker_submit_directory", "code", code.removeprefix("file://"))
        elif code.rstrip("/") not in ("", f"{BASE}/code"):
            result.drop(
                "sagemaker_submit_directory", f"Give its source as `code`, or put it in the image's {BASE}/code."
            )
        if result.job.code and (not program or program.endswith(".py")):
            result.set("sagemaker_submit_directory", "requirements", "requirements.txt")
        if program.endswith(".py"):
            return variables.escaped_command(["python", program], self._env), True
        if program:
            return variables.escaped_command([program if program.startswith("/") else f"./{program}"], self._env), True
        if distributed or result.job.code:
            result.note("command", "The request names no script, so the image's $SAGEMAKER_PROGRAM runs.")
            return ["sh", "-c", 'exec python "${SAGEMAKER_PROGRAM:?Name the script in command.}" "$@"'], True
        result.note("command", "SageMaker ran the image with `train`. If the image has an ENTRYPOINT, put that first.")
        return ["train"], False

    def _container_command(self) -> list[str]:
        result, words = self._result, [*self._entrypoint, *self._arguments]
        if not self._entrypoint:
            result.note("command", "It holds only ContainerArguments. If the image has an ENTRYPOINT, put that first.")
        if any(_MODEL_TRAINER in word for word in words):
            result.note(
                "command",
                "It runs ModelTrainer's scripts from the channel sm_drivers, on a cluster only. Its MPI driver needs "
                "root: for that, give the script as `command`, its folder as `code`, and sagemaker.script_mode: true.",
            )
        command = variables.escaped_command(words, self._env)
        for index, word in enumerate(words):
            flag = words[index - 1] if index and re.fullmatch(r"--?[\w-]+", words[index - 1]) else ""
            if is_secret("" if word.startswith("-") else flag, word):
                if index == script_index(words):
                    raise BadInput(
                        "The container's script seems to hold a credential, and whoever sees a run can read its job. "
                        "Move the value to Environment, and convert again."
                    )
                option, equals, _ = (
                    word.partition("=")
                    if re.match(r"[\w-]+=[^=]", word) and not is_secret(flag, "a value")
                    else ("", "", "")
                )
                command[index] = f"{option}{equals}$(ARGUMENT_{index})"
                self._to_a_secret(f"The command's word {index + 1}", f"ARGUMENT_{index}")
        return command

    def _ranks(self, distribution: str, instance: Instance | None) -> None:
        result, counts = (
            self._result,
            Reader({key: decode(text) for key, text in self._given.items()}, "HyperParameters"),
        )
        devices = (instance.gpus or instance.neuron_cores or 1) if instance else 0
        slots = counts.count("sagemaker_mpi_num_of_processes_per_host", 0) or devices
        total = counts.count("sagemaker_mpi_num_processes", 0) if distribution == "mpi" else 0
        options = self._take("sagemaker_mpi_custom_mpi_options") if distribution == "mpi" else ""
        smddp = self._take("sagemaker_distributed_dataparallel_custom_mpi_options")
        ranks = self._mpi_options(smddp if distribution in ("pytorch_ddp", "distributed_dataparallel") else options)
        asked = ranks.count._replace(total=ranks.count.total or total)
        if not (slots or any(asked)):
            result.note("slots_per_worker", "There is one rank for each GPU, so their number follows resources.gpus.")
            return
        rank_count.fit(asked, result.job.workers, slots or 1, result)
        if instance and result.job.slots_per_worker == (result.job.resources.gpus or 1):
            result.job = result.job.merged({"slots_per_worker": None})  # So that it follows the GPUs.

    def _mpi_options(self, options: str) -> mpirun.Ranks:
        words = re.sub(r"--NCCL_DEBUG[= ]+", "-x NCCL_DEBUG=", options).split()  # The toolkit's own option.
        line = launch_line.find(["mpirun", *words, "./program"], {}, "", self._result.job.workers)
        ranks = mpirun.parse(line, self._result)
        if ranks.command[-1:] != ["./program"] or len(ranks.command) > 1:
            raise BadInput("The custom MPI options hold a word that belongs to no flag. Correct or remove them.")
        self._env |= {name: word.text for name, word in ranks.env.items()}
        return ranks

    def _hyperparameters(self) -> None:
        result, kept = self._result, {}
        for name, value in self._given.items():
            where = f"HyperParameters.{name}"
            if name in _NO_COUNTERPART:
                if decode(value):
                    result.drop(where, _NO_COUNTERPART[name])
            elif is_secret(name, value):
                key = re.sub(r"\W", "_", name).upper()
                self._to_a_secret(where, key, f" Have the script read it from ${key}.")
            elif name.strip() and name not in _OF_THE_OLD_RUN:
                kept[name] = value
        try:
            result.job = result.job.merged({"sagemaker": {"hyperparameters": kept}})
        except InvalidJob as error:
            raise BadInput(f"HyperParameters cannot be a job's {error}") from None
        if "mp_parameters" in kept and decode(kept["mp_parameters"]):
            result.note("HyperParameters.mp_parameters", "It is passed on, but its library may need SageMaker.")
        if remote := [name for name, value in kept.items() if str(decode(value)).startswith("s3://")]:
            result.note(f"HyperParameters ({', '.join(remote)})", "To reach S3 itself, the script needs `secrets`.")

    def _variables(self) -> None:
        secrets = [name for name, value in self._env.items() if is_secret(name, value)]
        for name in secrets:
            self._to_a_secret(f"Environment.{name}", name)
            del self._env[name]
        for name, value in variables.escaped_env(self._env).items():
            self._result.set(f"Environment.{name}", "env", {name: value})

    def _to_a_secret(self, where: str, key: str, advice: str = "") -> None:
        """The job names the Secret, so that it does not start without it."""
        secret = f"{self._result.job.name}-env"
        self._result.set(where, "secrets", [secret])
        self._result.drop(where, f"It looks like a credential. Put it in the Secret {secret}, as {key}.{advice}")
