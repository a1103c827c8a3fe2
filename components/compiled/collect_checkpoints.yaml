# PIPELINE DEFINITION
# Name: mpiflow-collect-checkpoints
# Description: Collects a run's checkpoints, model and report, also when it failed.
# Inputs:
#    backend: str [Default: 'auto']
#    clean_up: bool [Default: False]
#    keep: int [Default: 0.0]
#    lease: str [Default: '10m']
#    namespace: str [Default: '']
#    run: str
#    secret: str [Default: '']
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    to: str [Default: '']
# Outputs:
#    checkpoint: str
#    metrics: system.Metrics
#    model_uri: str
#    report: system.HTML
#    run: str
#    summary: system.Markdown
#    trained_model: system.Model
components:
  comp-collect-checkpoints:
    executorLabel: exec-collect-checkpoints
    inputDefinitions:
      parameters:
        backend:
          defaultValue: auto
          description: 'Where the work runs: kubernetes, local, or auto (kubernetes
            on a KFP server).'
          isOptional: true
          parameterType: STRING
        clean_up:
          defaultValue: false
          description: Wait for a live run, or cancel it if the pipeline was stopped.
            Ignore a run that never started.
          isOptional: true
          parameterType: BOOLEAN
        keep:
          defaultValue: 0.0
          description: 'How many of the newest checkpoints to keep. Default: as the
            job says.'
          isOptional: true
          parameterType: NUMBER_INTEGER
        lease:
          defaultValue: 10m
          description: How long the job keeps running once no step is waiting for
            it.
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
        run:
          description: The run's name.
          parameterType: STRING
        secret:
          defaultValue: ''
          description: The Secret that holds the store's credentials.
          isOptional: true
          parameterType: STRING
        to:
          defaultValue: ''
          description: 'The store, an s3:// URI or a folder. Default: the job''s.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
        trained_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        checkpoint:
          parameterType: STRING
        model_uri:
          parameterType: STRING
        run:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-collect-checkpoints:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - collect_checkpoints
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.steps\
          \ import collect_checkpoints\nlogging.getLogger().setLevel(logging.WARNING)'\
          \ > \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Collects a run's checkpoints, model and report, also when it failed.
  name: mpiflow-collect-checkpoints
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: collect-checkpoints
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: collect-checkpoints
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: collect-checkpoints
        trained_model:
          artifactSelectors:
          - outputArtifactKey: trained_model
            producerSubtask: collect-checkpoints
      parameters:
        checkpoint:
          valueFromParameter:
            outputParameterKey: checkpoint
            producerSubtask: collect-checkpoints
        model_uri:
          valueFromParameter:
            outputParameterKey: model_uri
            producerSubtask: collect-checkpoints
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: collect-checkpoints
    tasks:
      collect-checkpoints:
        cachingOptions: {}
        componentRef:
          name: comp-collect-checkpoints
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            clean_up:
              componentInputParameter: clean_up
            keep:
              componentInputParameter: keep
            lease:
              componentInputParameter: lease
            namespace:
              componentInputParameter: namespace
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
            run:
              componentInputParameter: run
            secret:
              componentInputParameter: secret
            to:
              componentInputParameter: to
        taskInfo:
          name: collect-checkpoints
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
        parameterType: STRING
      clean_up:
        defaultValue: false
        description: Wait for a live run, or cancel it if the pipeline was stopped.
          Ignore a run that never started.
        isOptional: true
        parameterType: BOOLEAN
      keep:
        defaultValue: 0.0
        description: 'How many of the newest checkpoints to keep. Default: as the
          job says.'
        isOptional: true
        parameterType: NUMBER_INTEGER
      lease:
        defaultValue: 10m
        description: How long the job keeps running once no step is waiting for it.
        isOptional: true
        parameterType: STRING
      namespace:
        defaultValue: ''
        description: 'The namespace for the work. Default: the step''s own, or the
          kubeconfig''s.'
        isOptional: true
        parameterType: STRING
      run:
        description: The run's name.
        parameterType: STRING
      secret:
        defaultValue: ''
        description: The Secret that holds the store's credentials.
        isOptional: true
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
      to:
        defaultValue: ''
        description: 'The store, an s3:// URI or a folder. Default: the job''s.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
      summary:
        artifactType:
          schemaTitle: system.Markdown
          schemaVersion: 0.0.1
      trained_model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      checkpoint:
        parameterType: STRING
      model_uri:
        parameterType: STRING
      run:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
