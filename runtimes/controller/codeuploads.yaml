apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: codeuploads.mpiflow.dev
spec:
  group: mpiflow.dev
  scope: Namespaced
  names:
    kind: CodeUpload
    plural: codeuploads
    singular: codeupload
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            A folder of code on its way from a client to the workspace. A head, named code-DIGEST, lists and owns the
            pieces. The controller deletes it once no run needs it.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            pieces:
              description: In a head, the SHA-256 of each piece. It is written after them.
              type: array
              maxItems: 6
              items: {type: string, pattern: "^[0-9a-f]{64}$"}
            data:
              description: In a piece, a part of a tar archive that is compressed with xz, in base64.
              type: string
              maxLength: 1000000
