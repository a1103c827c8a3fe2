# A job with nothing but kubectl. `args` is what each rank runs.
# The runtime's image must first point at your registry, and Kueue queues it only with the label kueue.x-k8s.io/queue-name.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: hello
spec:
  runtimeRef:
    name: mpiflow-cpu
  trainer:
    numNodes: 2
    numProcPerNode: 2
    args: [python, -m, mpi4py.bench, helloworld]
