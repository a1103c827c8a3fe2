# PIPELINE DEFINITION
# Name: mpiflow-plan-retraining
# Description: Decides whether to train, and returns the job with its inputs pinned and the model to start from.
# Inputs:
#    backend: str [Default: 'auto']
#    checkpoints: str [Default: '']
#    code: str [Default: '']
#    command: str [Default: '']
#    compare_with_base: bool [Default: True]
#    cpu: str [Default: '']
#    dataset: str [Default: '']
#    env: str [Default: '']
#    force: bool [Default: False]
#    gpus: int [Default: 0.0]
#    holdout: str [Default: '']
#    image: str [Default: '']
#    inputs: str [Default: '']
#    job: str [Default: '']
#    margin: float [Default: 0.0]
#    memory: str [Default: '']
#    metric: str
#    mode: str [Default: 'max']
#    model: str [Default: '']
#    name: str [Default: '']
#    namespace: str [Default: '']
#    overrides: str [Default: '']
#    pointer: str
#    priority: str [Default: '']
#    queue: str [Default: '']
#    rdma: bool [Default: False]
#    resume_from: str [Default: '']
#    score_command: str
#    score_overrides: str [Default: '']
#    secret: str [Default: '']
#    secrets: str [Default: '']
#    slots_per_worker: int [Default: 0.0]
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    timeout: str [Default: '']
#    warm_start: bool [Default: True]
#    workers: int [Default: 0.0]
#    workspace: str [Default: '']
# Outputs:
#    Output: bool
#    job: str
#    plan: str
#    reason: str
#    train: bool
components:
  comp-plan-retraining:
    executorLabel: exec-plan-retraining
    inputDefinitions:
      artifacts:
        staged_dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
          description: A Dataset artifact to use as the job's data set.
          isOptional: true
        staged_holdout:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
          description: A Dataset artifact to score on.
          isOptional: true
        staged_model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
          description: A Model artifact to use as the base model.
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
        compare_with_base:
          defaultValue: true
          description: Make the first candidate beat the base model.
          isOptional: true
          parameterType: BOOLEAN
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
        force:
          defaultValue: false
          description: Train even if nothing has changed.
          isOptional: true
          parameterType: BOOLEAN
        gpus:
          defaultValue: 0.0
          description: GPUs for each worker.
          isOptional: true
          parameterType: NUMBER_INTEGER
        holdout:
          defaultValue: ''
          description: 'The URI of the data to score on. Default: the data set''s
            entry named holdout.'
          isOptional: true
          parameterType: STRING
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
        margin:
          defaultValue: 0.0
          description: By how much the candidate must be better.
          isOptional: true
          parameterType: NUMBER_DOUBLE
        memory:
          defaultValue: ''
          description: Memory for each worker, such as 64Gi.
          isOptional: true
          parameterType: STRING
        metric:
          description: The name of the score there.
          parameterType: STRING
        mode:
          defaultValue: max
          description: max if a higher score is better, else min.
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
        pointer:
          description: The URI that names the current model.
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
        score_command:
          description: What scores $MPIFLOW_MODEL on $MPIFLOW_DATASET, into $MPIFLOW_OUTPUT/metrics.json.
          parameterType: STRING
        score_overrides:
          defaultValue: ''
          description: YAML for the fields in which the scoring job differs from the
            training job.
          isOptional: true
          parameterType: STRING
        secret:
          defaultValue: ''
          description: 'The Secret with the pointer''s credentials. Default: that
            of the checkpoints.'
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
        warm_start:
          defaultValue: true
          description: Start from the current model, unless it was trained from another
            base model.
          isOptional: true
          parameterType: BOOLEAN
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
      parameters:
        Output:
          parameterType: BOOLEAN
        job:
          parameterType: STRING
        plan:
          parameterType: STRING
        reason:
          parameterType: STRING
        train:
          parameterType: BOOLEAN
deploymentSpec:
  executors:
    exec-plan-retraining:
      container:
        args:
        - '{{$}}'
        - --function_to_execute
        - plan_retraining
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - "program_path=$(mktemp -d)\necho 'import logging\nfrom mpiflow.kfp.retraining\
          \ import plan_retraining\nlogging.getLogger().setLevel(logging.WARNING)'\
          \ > \"$program_path/ephemeral_component.py\"\n_KFP_RUNTIME=true exec python3\
          \ -m kfp.dsl.executor_main \\\n    --component_module_path \"$program_path/ephemeral_component.py\"\
          \ --executor_input \"$0\" \"$@\"\n"
        image: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
pipelineInfo:
  description: Decides whether to train, and returns the job with its inputs pinned
    and the model to start from.
  name: mpiflow-plan-retraining
root:
  dag:
    outputs:
      parameters:
        Output:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: plan-retraining
        job:
          valueFromParameter:
            outputParameterKey: job
            producerSubtask: plan-retraining
        plan:
          valueFromParameter:
            outputParameterKey: plan
            producerSubtask: plan-retraining
        reason:
          valueFromParameter:
            outputParameterKey: reason
            producerSubtask: plan-retraining
        train:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: plan-retraining
    tasks:
      plan-retraining:
        cachingOptions: {}
        componentRef:
          name: comp-plan-retraining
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
            compare_with_base:
              componentInputParameter: compare_with_base
            cpu:
              componentInputParameter: cpu
            dataset:
              componentInputParameter: dataset
            env:
              componentInputParameter: env
            force:
              componentInputParameter: force
            gpus:
              componentInputParameter: gpus
            holdout:
              componentInputParameter: holdout
            image:
              componentInputParameter: image
            inputs:
              componentInputParameter: inputs
            job:
              componentInputParameter: job
            margin:
              componentInputParameter: margin
            memory:
              componentInputParameter: memory
            metric:
              componentInputParameter: metric
            mode:
              componentInputParameter: mode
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
            pointer:
              componentInputParameter: pointer
            priority:
              componentInputParameter: priority
            queue:
              componentInputParameter: queue
            rdma:
              componentInputParameter: rdma
            resume_from:
              componentInputParameter: resume_from
            score_command:
              componentInputParameter: score_command
            score_overrides:
              componentInputParameter: score_overrides
            secret:
              componentInputParameter: secret
            secrets:
              componentInputParameter: secrets
            slots_per_worker:
              componentInputParameter: slots_per_worker
            timeout:
              componentInputParameter: timeout
            warm_start:
              componentInputParameter: warm_start
            workers:
              componentInputParameter: workers
            workspace:
              componentInputParameter: workspace
        taskInfo:
          name: plan-retraining
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Where the work runs: kubernetes, local, or auto (kubernetes
          on a KFP server).'
        isOptional: true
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
      compare_with_base:
        defaultValue: true
        description: Make the first candidate beat the base model.
        isOptional: true
        parameterType: BOOLEAN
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
      force:
        defaultValue: false
        description: Train even if nothing has changed.
        isOptional: true
        parameterType: BOOLEAN
      gpus:
        defaultValue: 0.0
        description: GPUs for each worker.
        isOptional: true
        parameterType: NUMBER_INTEGER
      holdout:
        defaultValue: ''
        description: 'The URI of the data to score on. Default: the data set''s entry
          named holdout.'
        isOptional: true
        parameterType: STRING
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
      margin:
        defaultValue: 0.0
        description: By how much the candidate must be better.
        isOptional: true
        parameterType: NUMBER_DOUBLE
      memory:
        defaultValue: ''
        description: Memory for each worker, such as 64Gi.
        isOptional: true
        parameterType: STRING
      metric:
        description: The name of the score there.
        parameterType: STRING
      mode:
        defaultValue: max
        description: max if a higher score is better, else min.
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
      pointer:
        description: The URI that names the current model.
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
      score_command:
        description: What scores $MPIFLOW_MODEL on $MPIFLOW_DATASET, into $MPIFLOW_OUTPUT/metrics.json.
        parameterType: STRING
      score_overrides:
        defaultValue: ''
        description: YAML for the fields in which the scoring job differs from the
          training job.
        isOptional: true
        parameterType: STRING
      secret:
        defaultValue: ''
        description: 'The Secret with the pointer''s credentials. Default: that of
          the checkpoints.'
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
      warm_start:
        defaultValue: true
        description: Start from the current model, unless it was trained from another
          base model.
        isOptional: true
        parameterType: BOOLEAN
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
    parameters:
      Output:
        parameterType: BOOLEAN
      job:
        parameterType: STRING
      plan:
        parameterType: STRING
      reason:
        parameterType: STRING
      train:
        parameterType: BOOLEAN
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
