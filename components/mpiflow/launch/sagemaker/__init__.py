"""Stands in for SageMaker and its training toolkit, for a job that has a `sagemaker` section.

`plan.py` puts the job's part among the ranks' files. Before the ranks start, `folder.py` makes each worker's /opt/ml of
it, with the variables of `environment.py`.
"""
