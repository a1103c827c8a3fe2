# A run with nothing but kubectl. `spec.job` is the content of a job file, whose image must point at your registry.
apiVersion: mpiflow.dev/v1alpha1
kind: TrainingRun
metadata:
  name: hello
spec:
  job:
    name: hello
    image: mpiflow-cpu:0.2.0
    command: [python, -m, mpi4py.bench, helloworld]
    workers: 2
    timeout: 10m
