# PIPELINE DEFINITION
# Name: mpiflow-initialize-model
# Description: Stages a model into the workspace and verifies it, without holding a GPU.
# Inputs:
#    backend: str [Default: 'auto']
#    job: str [Default: '']
#    namespace: str [Default: '']
#    source: str [Default: '']
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    workspace: str [Default: '']
# Outputs:
#    digest: str
#    model: system.Model
#    uri: str
components:
  comp-initialize-model:
    executorLabel: exec-initialize-model
    inputDefinitions:
      artifacts:
        staged_source:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          description: An artifact to stage, in place of a source.
          isOptional: true
      parameters:
        backend:
          defaultValue: auto
          description: 'Where the work runs: kubernetes, local, or auto (kubernetes
            on a KFP server).'
          isOptional: true
          parameterType: STRING
        job:
          defaultValue: ''
          description: The job, as YAML or JSON. It supplies the input or, with a
            source, the globs and Secret.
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
        source:
          defaultValue: ''
          description: A URI or a path, or a JSON object with uri and any of include,
            exclude, digest and secret.
          isOptional: true
          parameterType: STRING
        workspace:
          defaultValue: ''
          description: 'The shared volume, as pvc://CLAIM/FOLDER. Default: the site''s.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        digest:
          parameterType: STRING
        uri:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-initialize-model:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - initialize_model
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.steps\
          \ import initialize_model\nlogging.getLogger().setLevel(logging.WARNING)'\
          \ > \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Stages a model into the workspace and verifies it, without holding
    a GPU.
  name: mpiflow-initialize-model
root:
  dag:
    outputs:
      artifacts:
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: initialize-model
      parameters:
        digest:
          valueFromParameter:
            outputParameterKey: digest
            producerSubtask: initialize-model
        uri:
          valueFromParameter:
            outputParameterKey: uri
            producerSubtask: initialize-model
    tasks:
      initialize-model:
        cachingOptions: {}
        componentRef:
          name: comp-initialize-model
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            job:
              componentInputParameter: job
            namespace:
              componentInputParameter: namespace
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
            source:
              componentInputParameter: source
            workspace:
              componentInputParameter: workspace
        taskInfo:
          name: initialize-model
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
        parameterType: STRING
      job:
        defaultValue: ''
        description: The job, as YAML or JSON. It supplies the input or, with a source,
          the globs and Secret.
        isOptional: true
        parameterType: STRING
      namespace:
        defaultValue: ''
        description: 'The namespace for the work. Default: the step''s own, or the
          kubeconfig''s.'
        isOptional: true
        parameterType: STRING
      source:
        defaultValue: ''
        description: A URI or a path, or a JSON object with uri and any of include,
          exclude, digest and secret.
        isOptional: true
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
      workspace:
        defaultValue: ''
        description: 'The shared volume, as pvc://CLAIM/FOLDER. Default: the site''s.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      digest:
        parameterType: STRING
      uri:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
