apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingrunlogs.mpiflow.dev
spec:
  group: mpiflow.dev
  scope: Namespaced
  names:
    kind: TrainingRunLog
    plural: trainingrunlogs
    singular: trainingrunlog
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            The saved log of one attempt of a TrainingRun, which outlives the attempt's pods. The controller writes it,
            and `mpiflow logs` reads it. It is named RUN-ATTEMPT-log, and is deleted with its run.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            data:
              description: Versioned JSON, gzipped and in base64.
              type: string
