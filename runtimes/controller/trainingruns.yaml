apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingruns.mpiflow.dev
spec:
  group: mpiflow.dev
  scope: Namespaced
  names:
    kind: TrainingRun
    plural: trainingruns
    singular: trainingrun
    shortNames: [trun]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Queue, type: string, jsonPath: .status.queue}
        - {name: Workers, type: integer, jsonPath: .status.workers}
        - {name: GPUs, type: integer, jsonPath: .status.gpus}
        - {name: Restarts, type: integer, jsonPath: .status.restarts}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Submitted-by, type: string, jsonPath: .status.submittedBy, priority: 1}
        - {name: Attempt, type: integer, jsonPath: .status.attempt, priority: 1}
        - {name: Detail, type: string, jsonPath: .status.detail}
      schema:
        openAPIV3Schema:
          description: >-
            One run of an mpiflow job. The controller stages its inputs, trains, restarts it after a fault, and collects
            its checkpoints. Deleting it removes its pods and saved logs, and leaves its checkpoint store.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z]([a-z0-9-]{0,37}[a-z0-9])?$')
              message: >-
                A run's name is part of its pods' host names. Use at most 39 lower-case letters, digits and '-',
                starting with a letter and not ending with '-'.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What is asked for. Only `job` is required.
              type: object
              required: [job]
              x-kubernetes-validations:
                - rule: "has(self.key) ? has(oldSelf.key) && self.key == oldSelf.key : !has(oldSelf.key)"
                  fieldPath: .key
                  message: A run's key cannot be changed, added or removed. Create another run.
              properties:
                job:
                  description: >-
                    The content of a job file, or a TrainJob or MPIJob to run as it is. The controller checks it, and
                    lists its mistakes in status.problems.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                key:
                  description: >-
                    The key that a client submitted the job under, so that a repeated submit finds this run. Leave it
                    out of a hand-written run: one with no key is never deleted automatically.
                  type: string
                submission:
                  description: Raise this to retry a failed or cancelled run.
                  type: integer
                  minimum: 1
                  default: 1
                submittedBy:
                  description: >-
                    Who submitted the job. It must be absent or the caller's own name, as `kubectl auth whoami` shows it.
                  type: string
                owner:
                  description: Which try of a pipeline step or task the run belongs to at present.
                  type: string
                origin:
                  description: Where the run came from, such as its DAG and task, or its pipeline run.
                  type: object
                  additionalProperties: {type: string}
                lease:
                  description: Ends the run when its orchestrator has died, which frees its GPUs.
                  type: object
                  properties:
                    seconds:
                      description: How long the run may go on with no renewal, by the controller's clock.
                      type: number
                      minimum: 0
                    renewal:
                      description: Any change of this text renews the lease.
                      type: string
                sweep:
                  description: >-
                    Makes the run a trial, which waits until fewer than `parallel` runs of its sweep are live. Give it
                    the label `sweep` with the same name too.
                  type: object
                  required: [name, parallel]
                  properties:
                    name:
                      description: The sweep's name.
                      type: string
                      pattern: ^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$
                    parallel:
                      description: How many of its trials may be live at once.
                      type: integer
                      minimum: 1
                cancel:
                  description: "Set this to cancel the run. `cancel: {}` is enough."
                  type: object
                  properties:
                    reason:
                      description: Why, for the run's history.
                      type: string
                    by:
                      description: Who cancelled. It must be absent or the caller's own name.
                      type: string
                collect:
                  description: Collects a finished run's checkpoints, model and logs again.
                  type: object
                  required: [id]
                  properties:
                    id:
                      description: Names this request. A new id collects once more.
                      type: string
                    to:
                      description: The store to collect to, in place of the job's checkpoints.to.
                      type: string
                    keep:
                      description: How many of the newest checkpoints to keep, in place of the job's checkpoints.keep.
                      type: integer
                      minimum: 1
                    secret:
                      description: The Secret that holds that store's credentials.
                      type: string
                register:
                  description: Makes the model of a run that has succeeded a version in a model registry.
                  type: object
                  required: [id, to, kind]
                  properties:
                    id:
                      description: Names this request. A new id tries once more, and never makes a second version.
                      type: string
                      maxLength: 64
                    to:
                      description: The registry's address.
                      type: string
                      maxLength: 1000
                    kind:
                      description: Which registry it is.
                      type: string
                      enum: [kubeflow, mlflow]
                    name:
                      description: The model's name there. The default is the job's.
                      type: string
                      maxLength: 128
                    secret:
                      description: The Secret that holds the registry's login.
                      type: string
                      maxLength: 253
                    metrics:
                      description: More metrics for the version, beside the run's own.
                      type: object
                      maxProperties: 50
                      additionalProperties: {type: number}
                git:
                  description: The commit of the folder of code that the client sent, as the client reports it.
                  type: object
                  required: [commit, dirty]
                  properties:
                    commit:
                      description: The commit's hash.
                      type: string
                      maxLength: 64
                    dirty:
                      description: Whether the folder differed from that commit.
                      type: boolean
                preflight:
                  description: What the submitting client checked, with its own rights.
                  type: object
                  properties:
                    summary:
                      description: Which checks passed, and which could not be made.
                      type: string
                    warnings:
                      description: What the checks warned of.
                      type: array
                      items: {type: string}
            status:
              description: What has become of the run. Only the controller writes it.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedGeneration:
                  description: The metadata.generation that this status answers.
                  type: integer
                  format: int64
                phase:
                  description: Queued, Starting, Running or Restarting; and in the end Succeeded, Failed or Cancelled.
                  type: string
                detail:
                  description: What the run is doing or waiting for, or why it ended.
                  type: string
                since:
                  description: When the phase began.
                  type: string
                  format: date-time
                finished:
                  description: When the run ended.
                  type: string
                  format: date-time
                queue:
                  description: The job's queue.
                  type: string
                attempt:
                  description: The number of the newest attempt, from 1.
                  type: integer
                restarts:
                  description: How many times the run was restarted after a fault.
                  type: integer
                goodput:
                  description: Once the run has ended, the share of its time since admission that went into work that was kept.
                  type: number
                gpuHours:
                  description: Once the run has ended, its GPUs times the hours that its ranks ran.
                  type: number
                workers:
                  description: How many workers the job asks for.
                  type: integer
                gpus:
                  description: How many GPUs its workers ask for together.
                  type: integer
                submittedBy:
                  description: Who submitted the run, if its spec said so.
                  type: string
                cancelledBy:
                  description: Who cancelled the run, if its spec said so.
                  type: string
                metrics:
                  description: The last value of each metric that the ranks reported.
                  type: object
                  additionalProperties: {type: number}
                checkpoint:
                  description: The URI of the newest checkpoint, once the run has ended.
                  type: string
                model:
                  description: The URI of the final model.
                  type: string
                trackingUrl:
                  description: The page of the run's MLflow run.
                  type: string
                registration:
                  description: The model's `state` in a registry (`to`), and its `name`, `version` and `reference` there.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                code:
                  description: The code's `digest`, and the `commit` and `dirty` of spec.git.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                diagnosis:
                  description: Why the run failed.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    kind:
                      description: The kind of failure, such as host-oom.
                      type: string
                    summary:
                      description: What happened.
                      type: string
                    nextStep:
                      description: What to do about it.
                      type: string
                warnings:
                  description: What went wrong without failing the run.
                  type: array
                  items: {type: string}
                problems:
                  description: Why spec.job was not accepted, in the words of the command line.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      field:
                        description: The path of the field within the job, such as resources.gpus.
                        type: string
                      message:
                        description: What is wrong, and how to correct it.
                        type: string
                conditions:
                  description: Accepted, Running, Complete and Failed, for `kubectl wait` and GitOps tools.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type:
                        description: Accepted, Running, Complete or Failed.
                        type: string
                      status:
                        description: Whether the condition holds.
                        type: string
                        enum: ["True", "False", Unknown]
                      reason:
                        description: The cause, in one word.
                        type: string
                      message:
                        description: The cause, in a sentence.
                        type: string
                      lastTransitionTime:
                        description: When the status last changed.
                        type: string
                        format: date-time
                      observedGeneration:
                        description: The metadata.generation that the condition answers.
                        type: integer
                        format: int64
                record:
                  description: The run's whole state as versioned JSON, for mpiflow. The other fields are derived from it.
                  type: string
