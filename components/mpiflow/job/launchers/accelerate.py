"""`accelerate launch`. Its flags and its config file are settings, which reach the ranks as variables."""

import re
from typing import Any

import yaml

from mpiflow.job.launchers import flags, hosts
from mpiflow.job.launchers.line import LOG, RENDEZVOUS, Flag, Line, Untranslatable
from mpiflow.job.shell_words import Word

_DYNAMO = {
    "dynamo_backend": "no",
    "dynamo_mode": "default",
    **dict.fromkeys(("dynamo_use_fullgraph", "dynamo_use_dynamic", "dynamo_use_regional_compilation"), "False"),
}
_FSDP = {
    "fsdp_version": "1",
    "fsdp_sharding_strategy": "FULL_SHARD",
    "fsdp_min_num_params": "100000000",
    **dict.fromkeys(("fsdp_reshard_after_forward", "fsdp_use_orig_params"), "true"),
    **dict.fromkeys(("fsdp_cpu_ram_efficient_loading", "fsdp_sync_module_states"), "true"),
    **dict.fromkeys(("fsdp_offload_params", "fsdp_forward_prefetch", "fsdp_activation_checkpointing"), "false"),
    **dict.fromkeys(("fsdp_auto_wrap_policy", "fsdp_transformer_layer_cls_to_wrap", "fsdp_backward_prefetch")),
    **dict.fromkeys(("fsdp_state_dict_type", "fsdp_ignored_modules")),
}
_DEEPSPEED = dict.fromkeys(
    (
        *("zero_stage", "gradient_accumulation_steps", "gradient_clipping", "zero3_init_flag"),
        *("offload_optimizer_device", "offload_param_device", "offload_optimizer_nvme_path", "offload_param_nvme_path"),
        *("zero3_save_16bit_model", "deepspeed_config_file", "deepspeed_moe_layer_cls_names"),
    )
)
_FP8 = {
    "fp8_backend": None,
    "fp8_use_autocast_during_eval": "False",
    "fp8_margin": "0",
    "fp8_interval": "1",
    "fp8_format": "HYBRID",
    "fp8_amax_history_len": "1024",
    "fp8_amax_compute_algo": "most_recent",
    "fp8_opt_level": "O2",
    **dict.fromkeys(("fp8_enable_fsdp_float8_all_gather", "fp8_pad_inner_dim"), "True"),
}
_PARALLELISM = {
    f"parallelism_config_{name}": default
    for name, default in {
        **dict.fromkeys(("dp_replicate_size", "dp_shard_size", "tp_size", "cp_size", "sp_size"), "1"),
        "cp_backend": "torch",
        "sp_backend": "deepspeed",
        **dict.fromkeys(("cp_comm_strategy", "sp_seq_length", "sp_seq_length_is_variable", "sp_attn_implementation")),
    }.items()
}
"""Each of these tables gives settings with the launcher's defaults."""

_IRREGULAR = {
    "fsdp_transformer_layer_cls_to_wrap": "FSDP_TRANSFORMER_CLS_TO_WRAP",
    "gradient_accumulation_steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
    "gradient_clipping": "ACCELERATE_GRADIENT_CLIPPING",
    "zero3_init_flag": "ACCELERATE_DEEPSPEED_ZERO3_INIT",
}
_PLACEMENT = "mpiflow chooses the nodes and their GPUs."
_REPLACED = {
    **dict.fromkeys(("machine_rank", "main_process_ip", "main_process_port", "same_network"), RENDEZVOUS),
    **dict.fromkeys(("rdzv_backend", "rdzv_conf"), RENDEZVOUS),
    **dict.fromkeys(("monitor_interval", "quiet", "deepspeed_multinode_launcher"), "mpiflow starts the ranks."),
    **dict.fromkeys(("gpu_ids", "mpirun_hostfile", "deepspeed_hostfile"), _PLACEMENT),
    **dict.fromkeys(("deepspeed_inclusion_filter", "deepspeed_exclusion_filter"), _PLACEMENT),
    "tee": LOG,
}
_KINDS = {
    "multi_gpu": "MULTI_GPU",
    "use_deepspeed": "DEEPSPEED",
    "use_fsdp": "FSDP",
    "use_megatron_lm": "MEGATRON_LM",
    "tpu": "XLA",
}
_SWITCHES = (
    *(*_KINDS, "cpu", "use_parallelism_config", "enable_cpu_affinity", "debug", "module", "no_python", "quiet"),
    *("same_network", "fp8_use_autocast_during_eval", *(name for name in _DYNAMO if "_use_" in name)),
)
_OTHERS = (
    *("config_file", "num_processes", "num_machines", "mixed_precision", "num_cpu_threads_per_process"),
    *("max_restarts", "role", "log_dir", "fp8_override_linear_precision"),
)
_VALUE_COUNTS = {
    **dict.fromkeys((*_DYNAMO, *_FSDP, *_DEEPSPEED, *_FP8, *_PARALLELISM, *_REPLACED, *_OTHERS), 1),
    **dict.fromkeys(_SWITCHES, 0),
}
_ALIASES = {"m": "module", "q": "quiet", "t": "tee"}
_NO_EFFECT = re.compile(r"compute_environment|main_training_function|downcast_bf16|tpu_.*|commands?(_file)?")
"""Keys that `accelerate config` writes for every machine, and that only TPUs and notebooks use."""

Settings = dict[str, Flag]


def read(line: Line) -> None:
    typed = {flag.name: flag for flag in flags.take(line, _VALUE_COUNTS, _ALIASES)}
    config = _read_config(typed["config_file"], line) if "config_file" in typed else {}
    if not config:
        line.remark("With no --config_file, accelerate's defaults apply, and not a saved default_config.yaml.")
    settings = _settings(config, typed["config_file"], line) | typed if config else typed
    kind = next((kind for name, kind in _KINDS.items() if name in typed), str(config.get("distributed_type", "NO")))
    if kind in ("XLA", "TPU", "MEGATRON_LM") or config.get("compute_environment") == "AMAZON_SAGEMAKER":
        raise Untranslatable(
            "mpiflow does not translate accelerate's TPU, Megatron-LM and SageMaker modes. Give what one rank runs, "
            "with its variables under env."
        )
    on_cpu = _is_on(settings, "cpu") or kind == "MULTI_CPU"
    line.device = "cpu" if on_cpu else "gpu" if kind == "MULTI_GPU" else None
    for name, flag in typed.items():
        if name in _REPLACED:
            line.replace(flag, _REPLACED[name])
        elif name == "log_dir":
            line.ignore(flag, LOG)
    _counts(settings, line)
    _variables(settings, "NO" if on_cpu else kind, config, line)
    line.run_script(module="module" in typed, no_python="no_python" in typed)


def _read_config(flag: Flag, line: Line) -> dict[str, Any]:
    if (text := line.read_file(flag.value)) is None:
        raise Untranslatable(
            f"{flag} sets the ranks' variables, so it is read as the job is submitted, and it is not here. Submit from "
            "a machine where `code` is a folder that holds it, or give its settings as flags, such as "
            "`--use_fsdp --mixed_precision bf16`."
        )
    try:
        config = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError):
        config = None
    if not isinstance(config, dict) or "distributed_type" not in config:
        raise Untranslatable(
            f"The file in {flag} is not YAML or JSON with a distributed_type. Write it with `accelerate config`."
        )
    return config


def _settings(config: dict[str, Any], file: Flag, line: Line) -> Settings:
    """A config's keys are flags' names, some of them in sections whose prefix they may lack."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        section = str(key).removesuffix("config") if key in ("fsdp_config", "fp8_config", "dynamo_config") else ""
        for name, inner in value.items() if isinstance(value, dict) else [(key, value)]:
            flat[section + str(name).removeprefix(section)] = inner
    flat["cpu"], flat["use_parallelism_config"] = flat.pop("use_cpu", False), bool(config.get("parallelism_config"))
    settings = {}
    for name, value in flat.items():
        if value in (None, "") or name == "distributed_type" or _NO_EFFECT.fullmatch(name):
            continue
        items = value if isinstance(value, list) else [value]
        if name not in _VALUE_COUNTS or any(isinstance(item, list | dict) for item in items):
            if value:
                line.ignore(f"`{name[:60]}` in {file.value}", "mpiflow does not know it. Set its variable under env.")
            continue
        text = "no" if value is False and name in ("mixed_precision", "dynamo_backend") else ",".join(map(str, items))
        settings[name] = Flag(name, [Word(text)], f"{name}: {text}` in `{file.value}")
    return settings


def _is_on(settings: Settings, name: str) -> bool:
    return name in settings and _word(settings[name]).text.lower() in ("true", "1", "yes")


def _word(flag: Flag) -> Word:
    return flag.values[0] if flag.values else Word("True")


def _counts(settings: Settings, line: Line) -> None:
    if flag := settings.get("num_machines"):
        line.count("workers", flag)
    if (flag := settings.get("num_processes")) and flag.value != "-1":
        line.count("total", flag)
    elif (flag := settings.get("gpu_ids")) and re.fullmatch(r"\d+(,\d+)*", flag.value):
        line.count("slots", flag._replace(values=[Word(str(flag.value.count(",") + 1))]))
        line.device = line.device or "gpu"
    elif line.device != "cpu":
        hosts.count_visible_gpus(line)
    if flag := settings.get("max_restarts"):
        line.restarts(flag)


def _variables(settings: Settings, kind: str, config: dict[str, Any], line: Line) -> None:
    precision = line.resolve(settings["mixed_precision"].value) if "mixed_precision" in settings else "no"
    if precision is not None and precision.lower() not in ("no", "fp16", "bf16", "fp8"):
        raise Untranslatable(f"{settings['mixed_precision']} is not a precision. Use no, fp16, bf16 or fp8.")
    groups = (
        ({"mixed_precision": "no"}, True, ""),
        (_DYNAMO, kind != "DEEPSPEED", "another mode than DeepSpeed"),
        (_FSDP, kind == "FSDP", "--use_fsdp"),
        (_DEEPSPEED, kind == "DEEPSPEED", "--use_deepspeed"),
        (_FP8, precision == "fp8", "--mixed_precision fp8"),
        (_PARALLELISM, _is_on(settings, "use_parallelism_config"), "--use_parallelism_config"),
    )
    for defaults, used, needs in groups:
        for name, default in defaults.items():
            if name in settings and not used:
                line.ignore(settings[name], f"As in accelerate, it has an effect only with {needs}.")
            elif name in settings:
                word = _word(settings[name])
                line.env[_variable(name)] = word._replace(text=_spelled(name, word.text))
            elif used and default is not None:
                line.default_env[_variable(name)] = _spelled(name, default)
    switches = {
        "ACCELERATE_USE_CPU": line.device == "cpu" and "True",
        "ACCELERATE_USE_FSDP": kind == "FSDP" and "true",
        "ACCELERATE_USE_DEEPSPEED": kind == "DEEPSPEED" and "true",
        "ACCELERATE_USE_PARALLELISM_CONFIG": _is_on(settings, "use_parallelism_config") and "true",
        "ACCELERATE_DEBUG_MODE": _is_on(settings, "debug") and "true",
        "ACCELERATE_CPU_AFFINITY": _is_on(settings, "enable_cpu_affinity") and "1",
    }
    line.env |= {name: Word(value) for name, value in switches.items() if isinstance(value, str)}
    for name, variable in (("num_cpu_threads_per_process", "OMP_NUM_THREADS"), ("role", "ROLE_NAME")):
        if name in settings:
            line.env[variable] = _word(settings[name])
    if precision == "fp8" and (flag := settings.get("fp8_override_linear_precision")):
        for part, value in zip(("FPROP", "DGRAD", "WGRAD"), flag.value.split(","), strict=False):
            line.env[f"ACCELERATE_FP8_OVERRIDE_{part}"] = Word(value)
    if kind == "DEEPSPEED":  # Accelerate refuses a setting that both its config and DeepSpeed's give.
        section = config.get("deepspeed_config")
        fields = list(map(str, section)) if isinstance(section, dict) else []
        from_file = "mixed_precision" in settings and not settings["mixed_precision"].typed.startswith("-")
        line.env["ACCELERATE_CONFIG_DS_FIELDS"] = Word(",".join([*fields, *["mixed_precision"] * from_file]).lower())


def _variable(setting: str) -> str:
    if setting in _IRREGULAR:
        return _IRREGULAR[setting]
    if setting in _DEEPSPEED:
        return f"ACCELERATE_DEEPSPEED_{setting.removeprefix('deepspeed_').upper()}"
    return setting.upper() if setting in _FSDP or setting in _PARALLELISM else f"ACCELERATE_{setting.upper()}"


def _spelled(setting: str, value: str) -> str:
    """Accelerate compares some values with `true`, and others with `True` or `INDUCTOR`."""
    if "$" in value:
        return value
    if setting == "dynamo_backend":
        return value.upper()
    is_switch = value.lower() in ("true", "false") and (setting in _FSDP or setting in _DEEPSPEED)
    return value.lower() if is_switch or setting.endswith(("_device", "_after_forward", "mixed_precision")) else value
