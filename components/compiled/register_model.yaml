# PIPELINE DEFINITION
# Name: mpiflow-register-model
# Description: Makes a succeeded run's model a version in a model registry. A retry finds the same version.
# Inputs:
#    backend: str [Default: 'auto']
#    kind: str [Default: '']
#    name: str [Default: '']
#    namespace: str [Default: '']
#    run: str
#    secret: str [Default: '']
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    to: str [Default: '']
# Outputs:
#    digest: str
#    model_uri: str
#    reference: str
#    registered_model: system.Model
#    version: str
components:
  comp-register-model:
    executorLabel: exec-register-model
    inputDefinitions:
      parameters:
        backend:
          defaultValue: auto
          description: 'Where the work runs: kubernetes, local, or auto (kubernetes
            on a KFP server).'
          isOptional: true
          parameterType: STRING
        kind:
          defaultValue: ''
          description: kubeflow or mlflow.
          isOptional: true
          parameterType: STRING
        name:
          defaultValue: ''
          description: 'The model''s name in the registry. Default: the job''s.'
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
          description: The Secret that holds the registry's login.
          isOptional: true
          parameterType: STRING
        to:
          defaultValue: ''
          description: 'The registry''s address. Default: as in the run''s last try,
            or else its job.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        registered_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        digest:
          parameterType: STRING
        model_uri:
          parameterType: STRING
        reference:
          parameterType: STRING
        version:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-register-model:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - register_model
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.registering\
          \ import register_model\nlogging.getLogger().setLevel(logging.WARNING)'\
          \ > \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        env:
        - name: MPIFLOW_KFP_RETRIES
          value: '2'
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Makes a succeeded run's model a version in a model registry. A retry
    finds the same version.
  name: mpiflow-register-model
root:
  dag:
    outputs:
      artifacts:
        registered_model:
          artifactSelectors:
          - outputArtifactKey: registered_model
            producerSubtask: register-model
      parameters:
        digest:
          valueFromParameter:
            outputParameterKey: digest
            producerSubtask: register-model
        model_uri:
          valueFromParameter:
            outputParameterKey: model_uri
            producerSubtask: register-model
        reference:
          valueFromParameter:
            outputParameterKey: reference
            producerSubtask: register-model
        version:
          valueFromParameter:
            outputParameterKey: version
            producerSubtask: register-model
    tasks:
      register-model:
        cachingOptions: {}
        componentRef:
          name: comp-register-model
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            kind:
              componentInputParameter: kind
            name:
              componentInputParameter: name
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
        retryPolicy:
          backoffDuration: 0s
          backoffFactor: 2.0
          backoffMaxDuration: 31536000s
          maxRetryCount: 2
        taskInfo:
          name: register-model
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
        parameterType: STRING
      kind:
        defaultValue: ''
        description: kubeflow or mlflow.
        isOptional: true
        parameterType: STRING
      name:
        defaultValue: ''
        description: 'The model''s name in the registry. Default: the job''s.'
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
        description: The Secret that holds the registry's login.
        isOptional: true
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
      to:
        defaultValue: ''
        description: 'The registry''s address. Default: as in the run''s last try,
          or else its job.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      registered_model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
    parameters:
      digest:
        parameterType: STRING
      model_uri:
        parameterType: STRING
      reference:
        parameterType: STRING
      version:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
