# PIPELINE DEFINITION
# Name: mpiflow-seed-mirror
# Description: Copies sources into a bucket or a folder, from which a disconnected site resolves their unchanged URIs.
# Inputs:
#    backend: str [Default: 'auto']
#    exclude: str [Default: '']
#    include: str [Default: '']
#    namespace: str [Default: '']
#    secret: str [Default: '']
#    sources: str
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    to: str
#    workspace: str [Default: '']
# Outputs:
#    mirror: system.Artifact
components:
  comp-seed-mirror:
    executorLabel: exec-seed-mirror
    inputDefinitions:
      parameters:
        backend:
          defaultValue: auto
          description: 'Where the work runs: kubernetes, local, or auto (kubernetes
            on a KFP server).'
          isOptional: true
          parameterType: STRING
        exclude:
          defaultValue: ''
          description: Leave out the files that match one of these globs.
          isOptional: true
          parameterType: STRING
        include:
          defaultValue: ''
          description: Take only the files that match one of these globs, separated
            by spaces or as a JSON list.
          isOptional: true
          parameterType: STRING
        namespace:
          defaultValue: ''
          description: 'The namespace for the work. Default: the step''s own, or the
            kubeconfig''s.'
          isOptional: true
          parameterType: STRING
        pipeline_run:
          parameterType: STRING
        secret:
          defaultValue: ''
          description: The Secret with the credentials for both ends.
          isOptional: true
          parameterType: STRING
        sources:
          description: URIs, separated by spaces or as a JSON list.
          parameterType: STRING
        to:
          description: 'The mirror: an s3:// URI or a folder.'
          parameterType: STRING
        workspace:
          defaultValue: ''
          description: 'The volume that files pass through, as pvc://CLAIM/FOLDER.
            Default: the site''s.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        mirror:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-seed-mirror:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - seed_mirror
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.mirroring\
          \ import seed_mirror\nlogging.getLogger().setLevel(logging.WARNING)' > \"\
          $program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3 -m\
          \ kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Copies sources into a bucket or a folder, from which a disconnected
    site resolves their unchanged URIs.
  name: mpiflow-seed-mirror
root:
  dag:
    outputs:
      artifacts:
        mirror:
          artifactSelectors:
          - outputArtifactKey: mirror
            producerSubtask: seed-mirror
    tasks:
      seed-mirror:
        cachingOptions: {}
        componentRef:
          name: comp-seed-mirror
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            exclude:
              componentInputParameter: exclude
            include:
              componentInputParameter: include
            namespace:
              componentInputParameter: namespace
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
            secret:
              componentInputParameter: secret
            sources:
              componentInputParameter: sources
            to:
              componentInputParameter: to
            workspace:
              componentInputParameter: workspace
        taskInfo:
          name: seed-mirror
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
        parameterType: STRING
      exclude:
        defaultValue: ''
        description: Leave out the files that match one of these globs.
        isOptional: true
        parameterType: STRING
      include:
        defaultValue: ''
        description: Take only the files that match one of these globs, separated
          by spaces or as a JSON list.
        isOptional: true
        parameterType: STRING
      namespace:
        defaultValue: ''
        description: 'The namespace for the work. Default: the step''s own, or the
          kubeconfig''s.'
        isOptional: true
        parameterType: STRING
      secret:
        defaultValue: ''
        description: The Secret with the credentials for both ends.
        isOptional: true
        parameterType: STRING
      sources:
        description: URIs, separated by spaces or as a JSON list.
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
      to:
        description: 'The mirror: an s3:// URI or a folder.'
        parameterType: STRING
      workspace:
        defaultValue: ''
        description: 'The volume that files pass through, as pvc://CLAIM/FOLDER. Default:
          the site''s.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      mirror:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
