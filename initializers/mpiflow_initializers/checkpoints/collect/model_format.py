"""Names a model's format as KServe's serving runtimes do, by the files that each of them loads."""

from collections.abc import Collection
from fnmatch import filter as matching

_FORMATS = (
    ("mlflow", "MLmodel"),
    ("huggingface", "config.json", "*.safetensors"),
    ("huggingface", "config.json", "pytorch_model*.bin"),
    ("onnx", "*.onnx"),
    ("tensorflow", "*saved_model.pb"),
    ("pytorch", "*.mar"),
    ("sklearn", "*.joblib"),
    ("xgboost", "*.ubj"),
)


def of(paths: Collection[str]) -> str | None:
    """None for files that no runtime loads as they are, such as a bare state dict."""
    return next((name for name, *globs in _FORMATS if all(matching(paths, glob) for glob in globs)), None)
