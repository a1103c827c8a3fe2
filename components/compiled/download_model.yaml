# PIPELINE DEFINITION
# Name: mpiflow-download-model
# Description: Copies a trained model into an ordinary artifact, verified, for steps that read its path.
# Inputs:
#    backend: str [Default: 'auto']
#    namespace: str [Default: '']
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    trained_model: system.Model
# Outputs:
#    model: system.Model
components:
  comp-download-model:
    executorLabel: exec-download-model
    inputDefinitions:
      artifacts:
        trained_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          description: From run_mpi_job, collect_checkpoints or promote_model.
      parameters:
        backend:
          defaultValue: auto
          description: 'Where the work runs: kubernetes, local, or auto (kubernetes
            on a KFP server).'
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
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-download-model:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - download_model
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.steps\
          \ import download_model\nlogging.getLogger().setLevel(logging.WARNING)'\
          \ > \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Copies a trained model into an ordinary artifact, verified, for steps
    that read its path.
  name: mpiflow-download-model
root:
  dag:
    outputs:
      artifacts:
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: download-model
    tasks:
      download-model:
        cachingOptions: {}
        componentRef:
          name: comp-download-model
        inputs:
          artifacts:
            trained_model:
              componentInputArtifact: trained_model
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            namespace:
              componentInputParameter: namespace
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
        taskInfo:
          name: download-model
  inputDefinitions:
    artifacts:
      trained_model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
        description: From run_mpi_job, collect_checkpoints or promote_model.
    parameters:
      backend:
        defaultValue: auto
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
        parameterType: STRING
      namespace:
        defaultValue: ''
        description: 'The namespace for the work. Default: the step''s own, or the
          kubeconfig''s.'
        isOptional: true
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
