# PIPELINE DEFINITION
# Name: mpiflow-score-models
# Description: Scores a run's model, and the model to beat, on the plan's holdout.
# Inputs:
#    backend: str [Default: 'auto']
#    lease: str [Default: '10m']
#    namespace: str [Default: '']
#    plan: str
#    run: str
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
# Outputs:
#    metrics: system.Metrics
#    scores: str
components:
  comp-score-models:
    executorLabel: exec-score-models
    inputDefinitions:
      parameters:
        backend:
          defaultValue: auto
          description: 'Where the work runs: kubernetes, local, or auto (kubernetes
            on a KFP server).'
          isOptional: true
          parameterType: STRING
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
          defaultValue: ''
          description: 'The job''s label mpiflow.dev/pipeline-run. Default: this pipeline
            run''s id.'
          isOptional: true
          parameterType: STRING
        plan:
          description: The plan from plan_retraining.
          parameterType: STRING
        run:
          description: The run that trained the candidate.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        scores:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-score-models:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - score_models
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.retraining\
          \ import score_models\nlogging.getLogger().setLevel(logging.WARNING)' >\
          \ \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Scores a run's model, and the model to beat, on the plan's holdout.
  name: mpiflow-score-models
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: score-models
      parameters:
        scores:
          valueFromParameter:
            outputParameterKey: scores
            producerSubtask: score-models
    tasks:
      score-models:
        cachingOptions: {}
        componentRef:
          name: comp-score-models
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            lease:
              componentInputParameter: lease
            namespace:
              componentInputParameter: namespace
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
            plan:
              componentInputParameter: plan
            run:
              componentInputParameter: run
        taskInfo:
          name: score-models
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
        parameterType: STRING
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
      plan:
        description: The plan from plan_retraining.
        parameterType: STRING
      run:
        description: The run that trained the candidate.
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
    parameters:
      scores:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
