apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingusages.mpiflow.dev
spec:
  group: mpiflow.dev
  scope: Namespaced
  names:
    kind: TrainingUsage
    plural: trainingusages
    singular: trainingusage
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            The GPU time of one run, the total of deleted runs that ended on one day, or a copy of the site's prices. It
            outlives the runs. The controller writes it, and `mpiflow usage` reads it.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            data:
              description: Versioned JSON.
              type: string
