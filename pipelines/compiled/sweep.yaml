# PIPELINE DEFINITION
# Name: sweep
# Description: Runs a job for each value, goes on past a trial that fails, and registers the best run's model.
# Inputs:
#    backend: str [Default: 'auto']
#    best: str [Default: 'loss:min']
#    job: str
#    model_name: str [Default: '']
#    namespace: str [Default: '']
#    over: str [Default: 'env.LEARNING_RATE=0.03,0.1,0.3']
#    overrides: str [Default: '']
#    parallel: int [Default: 0.0]
#    registry: str
#    registry_kind: str [Default: 'mlflow']
#    registry_secret: str [Default: '']
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
# Outputs:
#    digest: str
#    reference: str
#    run: str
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
  comp-run-sweep:
    executorLabel: exec-run-sweep
    inputDefinitions:
      artifacts:
        staged_dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
          description: A Dataset artifact to use as the job's data set.
          isOptional: true
        staged_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          description: A Model artifact to use as the job's starting model.
          isOptional: true
      parameters:
        backend:
          defaultValue: auto
          description: 'Where the work runs: kubernetes, local, or auto (kubernetes
            on a KFP server).'
          isOptional: true
          parameterType: STRING
        best:
          description: What makes a trial the best, such as loss:min or accuracy:max.
          parameterType: STRING
        checkpoints:
          defaultValue: ''
          description: The URI to which checkpoints, the final model and logs are
            collected.
          isOptional: true
          parameterType: STRING
        code:
          defaultValue: ''
          description: The URI of the ranks' working folder.
          isOptional: true
          parameterType: STRING
        command:
          defaultValue: ''
          description: What one rank runs, with no mpirun.
          isOptional: true
          parameterType: STRING
        cpu:
          defaultValue: ''
          description: Cores for each worker.
          isOptional: true
          parameterType: STRING
        dataset:
          defaultValue: ''
          description: The URI of the data set.
          isOptional: true
          parameterType: STRING
        env:
          defaultValue: ''
          description: Variables for every rank, as NAME=value lines or a JSON object.
          isOptional: true
          parameterType: STRING
        gpus:
          defaultValue: 0.0
          description: GPUs for each worker.
          isOptional: true
          parameterType: NUMBER_INTEGER
        image:
          defaultValue: ''
          description: The training image.
          isOptional: true
          parameterType: STRING
        inputs:
          defaultValue: ''
          description: More inputs, as NAME=URI lines or a JSON object. In Python,
            also artifacts.
          isOptional: true
          parameterType: STRING
        job:
          defaultValue: ''
          description: The job, as YAML or JSON. The other parameters override its
            fields, or replace it.
          isOptional: true
          parameterType: STRING
        key:
          defaultValue: ''
          description: 'Tasks with the same job name and key share their trials. Default:
            this task''s own.'
          isOptional: true
          parameterType: STRING
        lease:
          defaultValue: 10m
          description: How long the job keeps running once no step is waiting for
            it.
          isOptional: true
          parameterType: STRING
        memory:
          defaultValue: ''
          description: Memory for each worker, such as 64Gi.
          isOptional: true
          parameterType: STRING
        model:
          defaultValue: ''
          description: The URI of the starting model.
          isOptional: true
          parameterType: STRING
        name:
          defaultValue: ''
          description: The job's name.
          isOptional: true
          parameterType: STRING
        namespace:
          defaultValue: ''
          description: 'The namespace for the work. Default: the step''s own, or the
            kubeconfig''s.'
          isOptional: true
          parameterType: STRING
        over:
          description: A line for each field, such as env.LR=1e-4,3e-4, or a JSON
            object of lists.
          parameterType: STRING
        overrides:
          defaultValue: ''
          description: YAML for any other field of the job, applied last.
          isOptional: true
          parameterType: STRING
        parallel:
          defaultValue: 0.0
          description: 'How many trials run at once. Default: 4, or locally 1.'
          isOptional: true
          parameterType: NUMBER_INTEGER
        pipeline_run:
          defaultValue: ''
          description: 'The job''s label mpiflow.dev/pipeline-run. Default: this pipeline
            run''s id.'
          isOptional: true
          parameterType: STRING
        priority:
          defaultValue: ''
          description: The priority class.
          isOptional: true
          parameterType: STRING
        queue:
          defaultValue: ''
          description: The Kueue queue that admits the workers as one gang.
          isOptional: true
          parameterType: STRING
        rdma:
          defaultValue: false
          description: Connect the workers by RDMA, with the site's settings.
          isOptional: true
          parameterType: BOOLEAN
        resume_from:
          defaultValue: ''
          description: Another run's name, or a checkpoint's URI, to continue from.
          isOptional: true
          parameterType: STRING
        secret:
          defaultValue: ''
          description: 'The Secret for the inputs and the store. Default: the site''s.'
          isOptional: true
          parameterType: STRING
        secrets:
          defaultValue: ''
          description: Names of Secrets whose keys become variables, separated by
            commas.
          isOptional: true
          parameterType: STRING
        slots_per_worker:
          defaultValue: 0.0
          description: 'Ranks on each worker. Default: one for each GPU, else 1.'
          isOptional: true
          parameterType: NUMBER_INTEGER
        timeout:
          defaultValue: ''
          description: The longest running time, such as 24h.
          isOptional: true
          parameterType: STRING
        workers:
          defaultValue: 0.0
          description: How many workers run ranks.
          isOptional: true
          parameterType: NUMBER_INTEGER
        workspace:
          defaultValue: ''
          description: 'The shared volume, as pvc://CLAIM/FOLDER. Default: the site''s.'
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
    exec-run-sweep:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - run_sweep
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.sweeps\
          \ import run_sweep\nlogging.getLogger().setLevel(logging.WARNING)' > \"\
          $program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3 -m\
          \ kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        env:
        - name: MPIFLOW_KFP_RETRIES
          value: '2'
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Runs a job for each value, goes on past a trial that fails, and registers
    the best run's model.
  name: sweep
root:
  dag:
    outputs:
      parameters:
        digest:
          valueFromParameter:
            outputParameterKey: digest
            producerSubtask: register-model
        reference:
          valueFromParameter:
            outputParameterKey: reference
            producerSubtask: register-model
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: run-sweep
        version:
          valueFromParameter:
            outputParameterKey: version
            producerSubtask: register-model
    tasks:
      register-model:
        cachingOptions: {}
        componentRef:
          name: comp-register-model
        dependentTasks:
        - run-sweep
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            kind:
              componentInputParameter: registry_kind
            name:
              componentInputParameter: model_name
            namespace:
              componentInputParameter: namespace
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
            run:
              taskOutputParameter:
                outputParameterKey: run
                producerTask: run-sweep
            secret:
              componentInputParameter: registry_secret
            to:
              componentInputParameter: registry
        retryPolicy:
          backoffDuration: 0s
          backoffFactor: 2.0
          backoffMaxDuration: 31536000s
          maxRetryCount: 2
        taskInfo:
          name: register-model
      run-sweep:
        cachingOptions: {}
        componentRef:
          name: comp-run-sweep
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            best:
              componentInputParameter: best
            checkpoints:
              runtimeValue:
                constant: ''
            code:
              runtimeValue:
                constant: ''
            command:
              runtimeValue:
                constant: ''
            cpu:
              runtimeValue:
                constant: ''
            dataset:
              runtimeValue:
                constant: ''
            env:
              runtimeValue:
                constant: ''
            gpus:
              runtimeValue:
                constant: 0.0
            image:
              runtimeValue:
                constant: ''
            inputs:
              runtimeValue:
                constant: ''
            job:
              componentInputParameter: job
            key:
              runtimeValue:
                constant: ''
            lease:
              runtimeValue:
                constant: 10m
            memory:
              runtimeValue:
                constant: ''
            model:
              runtimeValue:
                constant: ''
            name:
              runtimeValue:
                constant: ''
            namespace:
              componentInputParameter: namespace
            over:
              componentInputParameter: over
            overrides:
              componentInputParameter: overrides
            parallel:
              componentInputParameter: parallel
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
            priority:
              runtimeValue:
                constant: ''
            queue:
              runtimeValue:
                constant: ''
            rdma:
              runtimeValue:
                constant: false
            resume_from:
              runtimeValue:
                constant: ''
            secret:
              runtimeValue:
                constant: ''
            secrets:
              runtimeValue:
                constant: ''
            slots_per_worker:
              runtimeValue:
                constant: 0.0
            timeout:
              runtimeValue:
                constant: ''
            workers:
              runtimeValue:
                constant: 0.0
            workspace:
              runtimeValue:
                constant: ''
        retryPolicy:
          backoffDuration: 0s
          backoffFactor: 2.0
          backoffMaxDuration: 31536000s
          maxRetryCount: 2
        taskInfo:
          name: run-sweep
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Site: kubernetes, local, or auto (kubernetes on a KFP server).'
        isOptional: true
        parameterType: STRING
      best:
        defaultValue: loss:min
        description: 'Sweep: what makes a trial the best, such as loss:min or accuracy:max.'
        isOptional: true
        parameterType: STRING
      job:
        description: 'Job: as YAML or JSON. It needs `checkpoints.to`.'
        parameterType: STRING
      model_name:
        defaultValue: ''
        description: 'Registry: the model''s name there. Default: the job''s.'
        isOptional: true
        parameterType: STRING
      namespace:
        defaultValue: ''
        description: 'Site: the namespace for the trials. Default: the pipeline''s
          own.'
        isOptional: true
        parameterType: STRING
      over:
        defaultValue: env.LEARNING_RATE=0.03,0.1,0.3
        description: 'Sweep: a line for each field, with its values.'
        isOptional: true
        parameterType: STRING
      overrides:
        defaultValue: ''
        description: 'Job: YAML for fields to change in all trials.'
        isOptional: true
        parameterType: STRING
      parallel:
        defaultValue: 0.0
        description: 'Sweep: how many trials run at once. Default: 4, or locally 1.'
        isOptional: true
        parameterType: NUMBER_INTEGER
      registry:
        description: 'Registry: its address, such as https://mlflow.example.'
        parameterType: STRING
      registry_kind:
        defaultValue: mlflow
        description: 'Registry: mlflow or kubeflow.'
        isOptional: true
        parameterType: STRING
      registry_secret:
        defaultValue: ''
        description: 'Registry: the Secret with its login.'
        isOptional: true
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: 'Site: the image that the pipeline''s steps run in.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    parameters:
      digest:
        parameterType: STRING
      reference:
        parameterType: STRING
      run:
        parameterType: STRING
      version:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
