"""What SageMaker's instance types have."""

import re
from typing import NamedTuple


class Instance(NamedTuple):
    vcpus: int
    memory_gib: float
    gpus: int = 0
    neuron_chips: int = 0
    neuron_cores: int = 0


_IRREGULAR = {
    "p2.xlarge": Instance(4, 61, 1),
    "p2.8xlarge": Instance(32, 488, 8),
    "p2.16xlarge": Instance(64, 732, 16),
    "p3.2xlarge": Instance(8, 61, 1),
    "p3.8xlarge": Instance(32, 244, 4),
    "p3.16xlarge": Instance(64, 488, 8),
    "p3dn.24xlarge": Instance(96, 768, 8),
    **dict.fromkeys(("p4d.24xlarge", "p4de.24xlarge"), Instance(96, 1152, 8)),
    "p5.4xlarge": Instance(16, 256, 1),
    **dict.fromkeys(("p5.48xlarge", "p5e.48xlarge", "p5en.48xlarge", "p6-b200.48xlarge"), Instance(192, 2048, 8)),
    "p6-b300.48xlarge": Instance(192, 4096, 8),
    "p6e-gb200.36xlarge": Instance(144, 960, 4),
    "g7e.12xlarge": Instance(48, 512, 2),
    "g7e.24xlarge": Instance(96, 1024, 4),
    "g7e.48xlarge": Instance(192, 2048, 8),
    "g7.12xlarge": Instance(48, 192, 2),
    "trn1.2xlarge": Instance(8, 32, neuron_chips=1, neuron_cores=2),
    **dict.fromkeys(("trn1.32xlarge", "trn1n.32xlarge"), Instance(128, 512, neuron_chips=16, neuron_cores=32)),
    "trn2.48xlarge": Instance(192, 2048, neuron_chips=16, neuron_cores=64),
    "c4.8xlarge": Instance(36, 60),
    "c5n.9xlarge": Instance(36, 96),
    "c5n.18xlarge": Instance(72, 192),
    "t3.medium": Instance(2, 4),
}
_GIB_PER_VCPU = {"c4": 1.875, "c5n": 2.625, r"c\d.*": 2, r"[mt]\d.*|g4dn|g[567]": 4, r"r\d.*|g[67]e": 8}
_GPUS_OF_G = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}


def look_up(instance_type: str) -> Instance | None:
    name = instance_type.removeprefix("ml.")
    if name in _IRREGULAR:
        return _IRREGULAR[name]
    family, _, size = name.partition(".")
    ratio = next((gib for pattern, gib in _GIB_PER_VCPU.items() if re.fullmatch(pattern, family)), None)
    if not ratio or not (multiple := re.fullmatch(r"([1-9]\d?)?xlarge|large", size)):
        return None
    vcpus = 2 if size == "large" else 4 * int(multiple[1] or 1)
    return Instance(vcpus, vcpus * ratio, _GPUS_OF_G.get(size, 1) if family.startswith("g") else 0)
