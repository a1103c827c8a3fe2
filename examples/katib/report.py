"""Sends the metrics that the training left in $MPIFLOW_OUTPUT/metrics.json to Katib, so that it needs no change."""

import json
import os
from pathlib import Path

if os.environ["RANK"] == "0":
    from kubeflow.katib import report_metrics

    report_metrics(json.loads(Path(os.environ["MPIFLOW_OUTPUT"], "metrics.json").read_text()))
