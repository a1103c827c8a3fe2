# PIPELINE DEFINITION
# Name: finetune
# Description: Stages a data set and a model side by side, trains as one gang, and collects, also after a failure.
#              A parameter that is empty, 0 or false leaves that field of `job` unchanged.
# Inputs:
#    backend: str [Default: 'auto']
#    checkpoints: str [Default: '']
#    code: str [Default: '']
#    command: str [Default: '']
#    cpu: str [Default: '']
#    dataset: str [Default: '']
#    env: str [Default: '']
#    gpus: int [Default: 0.0]
#    image: str [Default: '']
#    inputs: str [Default: '']
#    job: str [Default: '{name: finetune, workers: 2, checkpoints: {keep: 3}}']
#    memory: str [Default: '']
#    model: str [Default: '']
#    name: str [Default: '']
#    namespace: str [Default: '']
#    overrides: str [Default: '']
#    priority: str [Default: '']
#    queue: str [Default: '']
#    rdma: bool [Default: False]
#    resume_from: str [Default: '']
#    secret: str [Default: '']
#    secrets: str [Default: '']
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    timeout: str [Default: '']
#    workers: int [Default: 0.0]
#    workspace: str [Default: '']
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
  comp-initialize-dataset:
    executorLabel: exec-initialize-dataset
    inputDefinitions:
      artifacts:
        staged_source:
          artifactType:
            schemaTitle: system.Dataset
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
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        digest:
          parameterType: STRING
        uri:
          parameterType: STRING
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
  comp-prepare-job:
    executorLabel: exec-prepare-job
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
          description: 'Tasks with the same job name and key share one run. Default:
            this task''s own.'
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
        overrides:
          defaultValue: ''
          description: YAML for any other field of the job, applied last.
          isOptional: true
          parameterType: STRING
        pipeline_run:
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
        job_file:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        job:
          parameterType: STRING
        key:
          parameterType: STRING
        run:
          parameterType: STRING
  comp-run-mpi-job:
    executorLabel: exec-run-mpi-job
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
          description: 'Tasks with the same job name and key share one run. Default:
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
        overrides:
          defaultValue: ''
          description: YAML for any other field of the job, applied last.
          isOptional: true
          parameterType: STRING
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
  comp-training:
    dag:
      outputs:
        artifacts:
          metrics:
            artifactSelectors:
            - outputArtifactKey: metrics
              producerSubtask: run-mpi-job
          report:
            artifactSelectors:
            - outputArtifactKey: report
              producerSubtask: run-mpi-job
          summary:
            artifactSelectors:
            - outputArtifactKey: summary
              producerSubtask: run-mpi-job
          trained_model:
            artifactSelectors:
            - outputArtifactKey: trained_model
              producerSubtask: run-mpi-job
        parameters:
          checkpoint:
            valueFromParameter:
              outputParameterKey: checkpoint
              producerSubtask: run-mpi-job
          model_uri:
            valueFromParameter:
              outputParameterKey: model_uri
              producerSubtask: run-mpi-job
          run:
            valueFromParameter:
              outputParameterKey: run
              producerSubtask: run-mpi-job
      tasks:
        collect-checkpoints:
          cachingOptions: {}
          componentRef:
            name: comp-collect-checkpoints
          dependentTasks:
          - run-mpi-job
          inputs:
            parameters:
              backend:
                componentInputParameter: backend
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
              clean_up:
                runtimeValue:
                  constant: true
              keep:
                runtimeValue:
                  constant: 0.0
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
                runtimeValue:
                  constant: ''
              to:
                runtimeValue:
                  constant: ''
          taskInfo:
            name: collect-checkpoints
          triggerPolicy:
            strategy: ALL_UPSTREAM_TASKS_COMPLETED
        initialize-dataset:
          cachingOptions: {}
          componentRef:
            name: comp-initialize-dataset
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
                runtimeValue:
                  constant: ''
              workspace:
                runtimeValue:
                  constant: ''
          taskInfo:
            name: initialize-dataset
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
                runtimeValue:
                  constant: ''
              workspace:
                runtimeValue:
                  constant: ''
          taskInfo:
            name: initialize-model
        run-mpi-job:
          cachingOptions: {}
          componentRef:
            name: comp-run-mpi-job
          dependentTasks:
          - initialize-dataset
          - initialize-model
          inputs:
            artifacts:
              staged_dataset:
                taskOutputArtifact:
                  outputArtifactKey: dataset
                  producerTask: initialize-dataset
              staged_model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: initialize-model
            parameters:
              backend:
                componentInputParameter: backend
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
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
                componentInputParameter: key
              lease:
                componentInputParameter: lease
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
              overrides:
                runtimeValue:
                  constant: ''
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
            name: run-mpi-job
    inputDefinitions:
      parameters:
        backend:
          parameterType: STRING
        job:
          parameterType: STRING
        key:
          parameterType: STRING
        lease:
          parameterType: STRING
        namespace:
          parameterType: STRING
        run:
          parameterType: STRING
        step_image:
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
    exec-initialize-dataset:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - initialize_dataset
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.steps\
          \ import initialize_dataset\nlogging.getLogger().setLevel(logging.WARNING)'\
          \ > \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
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
    exec-prepare-job:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - prepare_job
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.steps\
          \ import prepare_job\nlogging.getLogger().setLevel(logging.WARNING)' > \"\
          $program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3 -m\
          \ kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
    exec-run-mpi-job:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - run_mpi_job
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.steps\
          \ import run_mpi_job\nlogging.getLogger().setLevel(logging.WARNING)' > \"\
          $program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3 -m\
          \ kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        env:
        - name: MPIFLOW_KFP_RETRIES
          value: '2'
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: 'Stages a data set and a model side by side, trains as one gang, and
    collects, also after a failure.

    A parameter that is empty, 0 or false leaves that field of `job` unchanged.'
  name: finetune
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: training
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: training
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: training
        trained_model:
          artifactSelectors:
          - outputArtifactKey: trained_model
            producerSubtask: training
      parameters:
        checkpoint:
          valueFromParameter:
            outputParameterKey: checkpoint
            producerSubtask: training
        model_uri:
          valueFromParameter:
            outputParameterKey: model_uri
            producerSubtask: training
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: training
    tasks:
      prepare-job:
        cachingOptions: {}
        componentRef:
          name: comp-prepare-job
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            base_image:
              runtimeValue:
                constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
            checkpoints:
              componentInputParameter: checkpoints
            code:
              componentInputParameter: code
            command:
              componentInputParameter: command
            cpu:
              componentInputParameter: cpu
            dataset:
              componentInputParameter: dataset
            env:
              componentInputParameter: env
            gpus:
              componentInputParameter: gpus
            image:
              componentInputParameter: image
            inputs:
              componentInputParameter: inputs
            job:
              componentInputParameter: job
            key:
              runtimeValue:
                constant: ''
            memory:
              componentInputParameter: memory
            model:
              componentInputParameter: model
            name:
              componentInputParameter: name
            namespace:
              componentInputParameter: namespace
            overrides:
              componentInputParameter: overrides
            pipeline_run:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            pipelinechannel--step_image:
              componentInputParameter: step_image
            priority:
              componentInputParameter: priority
            queue:
              componentInputParameter: queue
            rdma:
              componentInputParameter: rdma
            resume_from:
              componentInputParameter: resume_from
            secret:
              componentInputParameter: secret
            secrets:
              componentInputParameter: secrets
            slots_per_worker:
              runtimeValue:
                constant: 0.0
            timeout:
              componentInputParameter: timeout
            workers:
              componentInputParameter: workers
            workspace:
              componentInputParameter: workspace
        taskInfo:
          name: prepare-job
      training:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-training
        dependentTasks:
        - prepare-job
        inputs:
          parameters:
            backend:
              componentInputParameter: backend
            job:
              taskOutputParameter:
                outputParameterKey: job
                producerTask: prepare-job
            key:
              taskOutputParameter:
                outputParameterKey: key
                producerTask: prepare-job
            lease:
              runtimeValue:
                constant: 10m
            namespace:
              componentInputParameter: namespace
            run:
              taskOutputParameter:
                outputParameterKey: run
                producerTask: prepare-job
            step_image:
              componentInputParameter: step_image
        taskInfo:
          name: training
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Site: kubernetes, local, or auto (kubernetes on a KFP server).'
        isOptional: true
        parameterType: STRING
      checkpoints:
        defaultValue: ''
        description: 'Data: the URI to which checkpoints, the final model and logs
          are collected.'
        isOptional: true
        parameterType: STRING
      code:
        defaultValue: ''
        description: 'Data: the URI of the ranks'' working folder.'
        isOptional: true
        parameterType: STRING
      command:
        defaultValue: ''
        description: 'Job: what one rank runs, with no mpirun. Required.'
        isOptional: true
        parameterType: STRING
      cpu:
        defaultValue: ''
        description: 'Size: cores for each worker.'
        isOptional: true
        parameterType: STRING
      dataset:
        defaultValue: ''
        description: 'Data: the URI that is staged to $MPIFLOW_DATASET.'
        isOptional: true
        parameterType: STRING
      env:
        defaultValue: ''
        description: 'Job: variables for every rank, such as {EPOCHS: 3}.'
        isOptional: true
        parameterType: STRING
      gpus:
        defaultValue: 0.0
        description: 'Size: GPUs for each worker, with one rank on each.'
        isOptional: true
        parameterType: NUMBER_INTEGER
      image:
        defaultValue: ''
        description: 'Job: the training image. Required on a cluster.'
        isOptional: true
        parameterType: STRING
      inputs:
        defaultValue: ''
        description: 'Data: more inputs, such as {eval-set: s3://corpus/eval/}.'
        isOptional: true
        parameterType: STRING
      job:
        defaultValue: '{name: finetune, workers: 2, checkpoints: {keep: 3}}'
        description: 'Job: the base, as YAML or JSON.'
        isOptional: true
        parameterType: STRING
      memory:
        defaultValue: ''
        description: 'Size: memory for each worker, such as 256Gi.'
        isOptional: true
        parameterType: STRING
      model:
        defaultValue: ''
        description: 'Data: the URI that is staged to $MPIFLOW_MODEL.'
        isOptional: true
        parameterType: STRING
      name:
        defaultValue: ''
        description: 'Job: starts the name of each run.'
        isOptional: true
        parameterType: STRING
      namespace:
        defaultValue: ''
        description: 'Site: the namespace for the job. Default: the pipeline''s own.'
        isOptional: true
        parameterType: STRING
      overrides:
        defaultValue: ''
        description: 'Job: YAML for any other field, applied last.'
        isOptional: true
        parameterType: STRING
      priority:
        defaultValue: ''
        description: 'Scheduling: the priority class.'
        isOptional: true
        parameterType: STRING
      queue:
        defaultValue: ''
        description: 'Scheduling: the Kueue queue that admits the workers as one gang.
          Default: the site''s.'
        isOptional: true
        parameterType: STRING
      rdma:
        defaultValue: false
        description: 'Size: connect the workers by RDMA, with the site''s settings.'
        isOptional: true
        parameterType: BOOLEAN
      resume_from:
        defaultValue: ''
        description: 'Data: another run''s name, or a checkpoint''s URI, to continue
          from.'
        isOptional: true
        parameterType: STRING
      secret:
        defaultValue: ''
        description: 'Data: the Secret for the inputs and the store. Default: the
          site''s.'
        isOptional: true
        parameterType: STRING
      secrets:
        defaultValue: ''
        description: 'Job: names of Secrets whose keys become variables, separated
          by commas.'
        isOptional: true
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: 'Site: the image that the pipeline''s steps run in.'
        isOptional: true
        parameterType: STRING
      timeout:
        defaultValue: ''
        description: 'Scheduling: the longest running time, such as 24h.'
        isOptional: true
        parameterType: STRING
      workers:
        defaultValue: 0.0
        description: 'Size: how many workers run ranks.'
        isOptional: true
        parameterType: NUMBER_INTEGER
      workspace:
        defaultValue: ''
        description: 'Site: the shared volume, as pvc://CLAIM/FOLDER. Default: the
          site''s.'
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
