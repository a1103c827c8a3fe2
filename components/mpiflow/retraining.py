"""The public name of `mpiflow.workflows.retraining`."""

from mpiflow.workflows.retraining import Plan, Promotion, Scores, plan, promote, retrain, score, scoring_jobs

__all__ = ["Plan", "Promotion", "Scores", "plan", "promote", "retrain", "score", "scoring_jobs"]
