"""This machine's site settings: HOME/site.yaml."""

from pathlib import Path

import yaml
from pydantic import ValidationError

from mpiflow.errors import BadInput
from mpiflow.model.gpu_policy import GpuPolicy

FILE = "site.yaml"
_MAX_BYTES = 1 << 20


def read_site(home: Path) -> GpuPolicy:
    """A key with no value is unset."""
    path = home / FILE
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise ValueError("It is over 1 MiB, and should hold a few settings.")
        if not isinstance(data := yaml.load(text, yaml.BaseLoader) or {}, dict):
            raise ValueError("Write each setting as `key: value`.")
        return GpuPolicy.model_validate({key: value for key, value in data.items() if value})
    except (FileNotFoundError, NotADirectoryError):
        return GpuPolicy()
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Correct that, or remove it.") from None
    except ValidationError as error:
        problem = GpuPolicy.explain(error)
    except (ValueError, yaml.YAMLError) as error:
        problem = " ".join(str(error).split())
    raise BadInput(f"{path} needs correcting. {problem}")
