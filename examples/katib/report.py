"""Sends the metrics that the training left in $MPIFLOW_OUTPUT/metrics.json to Katib, so that it needs no change.

The SDK's own `report_metrics` reads the pod's service account, which mpiflow does not mount.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

DB_MANAGER = os.environ.get("KATIB_DB_MANAGER", "katib-db-manager.kubeflow:6789")

if os.environ["RANK"] == "0":
    import grpc
    from kubeflow.katib import katib_api_pb2 as api
    from kubeflow.katib.katib_api_pb2_grpc import DBManagerStub

    metrics = json.loads(Path(os.environ["MPIFLOW_OUTPUT"], "metrics.json").read_text())
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    logs = [api.MetricLog(time_stamp=now, metric=api.Metric(name=name, value=str(it))) for name, it in metrics.items()]
    request = api.ReportObservationLogRequest(
        trial_name=os.environ["KATIB_TRIAL_NAME"], observation_log=api.ObservationLog(metric_logs=logs)
    )
    with grpc.insecure_channel(DB_MANAGER) as channel:
        DBManagerStub(channel).ReportObservationLog(request, timeout=120, wait_for_ready=True)
