"""The configuration files, variables and arguments that SageMaker's training toolkit gives a script. It does no I/O."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mpiflow.job.sagemaker import BASE, is_for_the_toolkit
from mpiflow.launch.sagemaker.plan import Plan

_NOT_FRAMEWORK_PARAMETERS = re.compile(
    "sagemaker_(program|submit_directory|enable_cloudwatch_metrics|region|container_log_level|job_name|s3_output)"
)
_DISTRIBUTION = re.compile(r"sagemaker_(mpi|pytorch_ddp|torch_distributed|distributed_dataparallel)_enabled")
_ALSO_VARIABLES = (
    *("hosts", "current_host", "current_instance_type", "current_instance_group", "current_instance_group_hosts"),
    *("instance_groups", "instance_groups_dict", "distribution_instance_groups", "is_hetero", "resource_config"),
    *("input_dir", "input_config_dir", "input_data_config", "model_dir", "module_dir", "module_name"),
    *("output_dir", "output_data_dir", "output_intermediate_dir", "user_entry_point", "framework_module"),
    *("num_cpus", "num_gpus", "num_neurons", "network_interface_name", "log_level"),
)


@dataclass(frozen=True)
class Host:
    """One worker. `base` and `checkpoints` are where its /opt/ml and its checkpoint path really are."""

    plan: Plan
    run: str
    index: int
    names: list[str]
    base: str
    checkpoints: str
    interface: str
    cpus: int
    gpus: int

    def config_files(self) -> dict[str, Any]:
        return {
            "hyperparameters.json": self._hyperparameters,
            "inputdataconfig.json": self._input_data_config(),
            "resourceconfig.json": self._resource_config(),
        }

    def arguments(self) -> list[str]:
        words = []
        for name, value in sorted(self._for_the_script().items()):
            if isinstance(value, dict):
                value = ",".join(f"{key}={item}" for key, item in sorted(value.items()))
            words += [f"{'--' if len(name) > 1 else '-'}{name}", "" if value is None else str(value)]
        return words

    def variables(self) -> dict[str, str]:
        """As the toolkit names them, which may be with a `-` or a `.`."""
        whole = self._training_env()
        values = {name: whole[name] for name in _ALSO_VARIABLES} | {
            "hps": whole["hyperparameters"],
            "framework_params": whole["additional_framework_parameters"],
            "channels": sorted(whole["channel_input_dirs"]),
            "user_args": self.arguments(),
            "training_env": whole,
            **{f"channel_{name}": path for name, path in whole["channel_input_dirs"].items()},
            **{f"hp_{name}": value for name, value in whole["hyperparameters"].items()},
        }
        region = self._decoded.get("sagemaker_region")
        return {f"SM_{name.upper()}": _as_variable(value) for name, value in values.items()} | {
            "SAGEMAKER_BASE_DIR": self.base,
            "SAGEMAKER_JOB_NAME": self.run,
            "TRAINING_JOB_NAME": self.run,
            "CURRENT_HOST": self.names[self.index],
            **({"SAGEMAKER_REGION": str(region)} if region else {}),
        }

    @property
    def is_distributed(self) -> bool:
        return any(value for name, value in self._decoded.items() if _DISTRIBUTION.fullmatch(name))

    @cached_property
    def _hyperparameters(self) -> dict[str, str]:
        """Paths in them lead to where the folders really are."""
        moved = {self.plan.settings.checkpoint_path: self.checkpoints, BASE: self.base}
        path = re.compile(rf"(?<![\w./-])({'|'.join(map(re.escape, moved))})(?![\w.-])")

        def relocated(value: str) -> str:
            is_json = decode(value) != value
            return path.sub(lambda found: json.dumps(moved[found[0]])[1:-1] if is_json else moved[found[0]], value)

        return {name: relocated(value) for name, value in self.plan.settings.hyperparameters.items()}

    @cached_property
    def _decoded(self) -> dict[str, Any]:
        return {name: decode(value) for name, value in self._hyperparameters.items()}

    def _for_the_script(self) -> dict[str, Any]:
        return {name: value for name, value in self._decoded.items() if not is_for_the_toolkit(name)}

    def _input_data_config(self) -> dict[str, Any]:
        return {
            str(channel.name): {
                **({"ContentType": channel.content_type} if channel.content_type else {}),
                "TrainingInputMode": "File",
                "S3DistributionType": "ShardedByS3Key" if channel.sharded else "FullyReplicated",
                "RecordWrapperType": "None",
            }
            for channel in self.plan.channels.values()
        }

    def _resource_config(self) -> dict[str, Any]:
        kind, group = self.plan.settings.instance_type, self.plan.settings.instance_group
        return {
            "current_host": self.names[self.index],
            "current_instance_type": kind,
            "current_group_name": group,
            "hosts": self.names,
            "instance_groups": [{"instance_group_name": group, "instance_type": kind, "hosts": self.names}],
            "network_interface_name": self.interface,
        }

    def _training_env(self) -> dict[str, Any]:
        base, resources, group = self.base, self._resource_config(), self.plan.settings.instance_group
        program = self.plan.program.removeprefix("./")
        framework = {
            name: value
            for name, value in self._decoded.items()
            if name.startswith("sagemaker_") and not _NOT_FRAMEWORK_PARAMETERS.fullmatch(name)
        }
        return {
            "job_name": self.run,
            "hyperparameters": self._for_the_script(),
            "additional_framework_parameters": framework,
            "user_entry_point": program,
            "module_name": program.removesuffix(".py"),
            "module_dir": f"{base}/code",
            "framework_module": None,
            "log_level": self._decoded.get("sagemaker_container_log_level", 20),
            "model_dir": f"{base}/model",
            "input_dir": f"{base}/input",
            "input_config_dir": f"{base}/input/config",
            "input_data_config": self._input_data_config(),
            "channel_input_dirs": {name: f"{base}/input/data/{name}" for name in self._input_data_config()},
            "output_dir": f"{base}/output",
            "output_data_dir": f"{base}/output/data",
            "output_intermediate_dir": f"{base}/output/intermediate",
            "resource_config": resources,
            **{key: resources[key] for key in ("hosts", "current_host", "current_instance_type")},
            "network_interface_name": self.interface,
            "master_hostname": self.names[0],
            "is_master": self.index == 0,
            "current_instance_group": group,
            "current_instance_group_hosts": self.names,
            "instance_groups": [group],
            "instance_groups_dict": {group: resources["instance_groups"][0]},
            "distribution_instance_groups": [group] if self.is_distributed else [],
            "distribution_hosts": self.names if self.is_distributed else [],
            "is_hetero": False,
            "topology": [],
            "num_cpus": self.cpus,
            "num_gpus": self.gpus,
            "num_neurons": 0,
            "is_modelparallel_enabled": None,
            "is_smddprun_installed": False,
            "is_smddpmprun_installed": False,
        }


def decode(hyperparameter: str) -> Any:
    """The SageMaker SDK encodes each value as JSON, and other clients do not."""
    try:
        return json.loads(hyperparameter)
    except (ValueError, RecursionError):
        return hyperparameter


def exportable(variables: Mapping[str, str]) -> dict[str, str]:
    """Under names that a shell takes, as the SDK's ModelTrainer gives them: SM_HP_BATCH_SIZE for `batch-size`."""
    renamed = {re.sub(r"\W", "_", name, flags=re.ASCII): value for name, value in variables.items()}
    return {name: variables.get(name, value) for name, value in renamed.items()}


def _as_variable(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
