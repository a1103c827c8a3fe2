# PIPELINE DEFINITION
# Name: mpiflow-promote-model
# Description: Moves the pointer to a run's model if it is better by the plan's margin.
# Inputs:
#    backend: str [Default: 'auto']
#    namespace: str [Default: '']
#    plan: str
#    run: str
#    scores: str
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
# Outputs:
#    Output: bool
#    current_model: system.Model
#    model_uri: str
#    promoted: bool
#    reason: str
components:
  comp-promote-model:
    executorLabel: exec-promote-model
    inputDefinitions:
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
        plan:
          description: The plan from plan_retraining.
          parameterType: STRING
        run:
          description: The run that trained the candidate.
          parameterType: STRING
        scores:
          description: From score_models, or JSON of your own with the numbers `candidate`
            and `current`.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        current_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: BOOLEAN
        model_uri:
          parameterType: STRING
        promoted:
          parameterType: BOOLEAN
        reason:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-promote-model:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - promote_model
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.retraining\
          \ import promote_model\nlogging.getLogger().setLevel(logging.WARNING)' >\
          \ \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Moves the pointer to a run's model if it is better by the plan's margin.
  name: mpiflow-promote-model
root:
  dag:
    outputs:
      artifacts:
        current_model:
          artifactSelectors:
          - outputArtifactKey: current_model
            producerSubtask: promote-model
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: promote-model
        model_uri:
          valueFromParameter:
            outputParameterKey: model_uri
            producerSubtask: promote-model
        promoted:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: promote-model
        reason:
          valueFromParameter:
            outputParameterKey: reason
            producerSubtask: promote-model
    tasks:
      promote-model:
        cachingOptions: {}
        componentRef:
          name: comp-promote-model
        inputs:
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
            plan:
              componentInputParameter: plan
            run:
              componentInputParameter: run
            scores:
              componentInputParameter: scores
        taskInfo:
          name: promote-model
  inputDefinitions:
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
      plan:
        description: The plan from plan_retraining.
        parameterType: STRING
      run:
        description: The run that trained the candidate.
        parameterType: STRING
      scores:
        description: From score_models, or JSON of your own with the numbers `candidate`
          and `current`.
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      current_model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      Output:
        parameterType: BOOLEAN
      model_uri:
        parameterType: STRING
      promoted:
        parameterType: BOOLEAN
      reason:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
