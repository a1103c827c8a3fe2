# PIPELINE DEFINITION
# Name: mpiflow-run-sweep
# Description: Runs a job for each combination of values, and gives the best run's outputs. A retry adopts the trials.
# Inputs:
#    backend: str [Default: 'auto']
#    best: str
#    checkpoints: str [Default: '']
#    code: str [Default: '']
#    command: str [Default: '']
#    cpu: str [Default: '']
#    dataset: str [Default: '']
#    env: str [Default: '']
#    gpus: int [Default: 0.0]
#    image: str [Default: '']
#    inputs: str [Default: '']
#    job: str [Default: '']
#    key: str [Default: '']
#    lease: str [Default: '10m']
#    memory: str [Default: '']
#    model: str [Default: '']
#    name: str [Default: '']
#    namespace: str [Default: '']
#    over: str
#    overrides: str [Default: '']
#    parallel: int [Default: 0.0]
#    priority: str [Default: '']
#    queue: str [Default: '']
#    rdma: bool [Default: False]
#    resume_from: str [Default: '']
#    secret: str [Default: '']
#    secrets: str [Default: '']
#    slots_per_worker: int [Default: 0.0]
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
  description: Runs a job for each combination of values, and gives the best run's
    outputs. A retry adopts the trials.
  name: mpiflow-run-sweep
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: run-sweep
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: run-sweep
        summary:
          artifactSelectors:
          - outputArtifactKey: summary
            producerSubtask: run-sweep
        trained_model:
          artifactSelectors:
          - outputArtifactKey: trained_model
            producerSubtask: run-sweep
      parameters:
        checkpoint:
          valueFromParameter:
            outputParameterKey: checkpoint
            producerSubtask: run-sweep
        model_uri:
          valueFromParameter:
            outputParameterKey: model_uri
            producerSubtask: run-sweep
        run:
          valueFromParameter:
            outputParameterKey: run
            producerSubtask: run-sweep
    tasks:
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
              componentInputParameter: key
            lease:
              componentInputParameter: lease
            memory:
              componentInputParameter: memory
            model:
              componentInputParameter: model
            name:
              componentInputParameter: name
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
              componentInputParameter: slots_per_worker
            timeout:
              componentInputParameter: timeout
            workers:
              componentInputParameter: workers
            workspace:
              componentInputParameter: workspace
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
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
        parameterType: STRING
      best:
        description: What makes a trial the best, such as loss:min or accuracy:max.
        parameterType: STRING
      checkpoints:
        defaultValue: ''
        description: The URI to which checkpoints, the final model and logs are collected.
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
        description: More inputs, as NAME=URI lines or a JSON object. In Python, also
          artifacts.
        isOptional: true
        parameterType: STRING
      job:
        defaultValue: ''
        description: The job, as YAML or JSON. The other parameters override its fields,
          or replace it.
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
        description: How long the job keeps running once no step is waiting for it.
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
        description: A line for each field, such as env.LR=1e-4,3e-4, or a JSON object
          of lists.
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
        description: Names of Secrets whose keys become variables, separated by commas.
        isOptional: true
        parameterType: STRING
      slots_per_worker:
        defaultValue: 0.0
        description: 'Ranks on each worker. Default: one for each GPU, else 1.'
        isOptional: true
        parameterType: NUMBER_INTEGER
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: The image that the step runs in.
        isOptional: true
        parameterType: STRING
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
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
