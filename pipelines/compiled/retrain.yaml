# PIPELINE DEFINITION
# Name: retrain
# Description: Trains from the current model if the inputs or the job have changed, and promotes the result if it is better.
# Inputs:
#    backend: str [Default: 'auto']
#    force: bool [Default: False]
#    holdout: str [Default: '']
#    job: str
#    margin: float [Default: 0.0]
#    metric: str [Default: 'accuracy']
#    mode: str [Default: 'max']
#    namespace: str [Default: '']
#    overrides: str [Default: '']
#    pointer: str
#    score_command: str [Default: 'python score.py']
#    step_image: str [Default: 'localhost/mpiflow-kfp:0.2.0']
#    warm_start: bool [Default: True]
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
  comp-condition-1:
    dag:
      tasks:
        prepare-job:
          cachingOptions: {}
          componentRef:
            name: comp-prepare-job
          inputs:
            parameters:
              backend:
                componentInputParameter: pipelinechannel--backend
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
                componentInputParameter: pipelinechannel--plan-retraining-job
              key:
                runtimeValue:
                  constant: ''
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
                componentInputParameter: pipelinechannel--namespace
              overrides:
                runtimeValue:
                  constant: ''
              pipeline_run:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              pipelinechannel--step_image:
                componentInputParameter: pipelinechannel--step_image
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
          taskInfo:
            name: prepare-job
        promote-model:
          cachingOptions: {}
          componentRef:
            name: comp-promote-model
          dependentTasks:
          - score-models
          - training
          inputs:
            parameters:
              backend:
                componentInputParameter: pipelinechannel--backend
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
              namespace:
                componentInputParameter: pipelinechannel--namespace
              pipeline_run:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              pipelinechannel--step_image:
                componentInputParameter: pipelinechannel--step_image
              plan:
                componentInputParameter: pipelinechannel--plan-retraining-plan
              run:
                taskOutputParameter:
                  outputParameterKey: run
                  producerTask: training
              scores:
                taskOutputParameter:
                  outputParameterKey: scores
                  producerTask: score-models
          taskInfo:
            name: promote-model
        score-models:
          cachingOptions: {}
          componentRef:
            name: comp-score-models
          dependentTasks:
          - training
          inputs:
            parameters:
              backend:
                componentInputParameter: pipelinechannel--backend
              base_image:
                runtimeValue:
                  constant: '{{$.inputs.parameters[''pipelinechannel--step_image'']}}'
              lease:
                runtimeValue:
                  constant: 10m
              namespace:
                componentInputParameter: pipelinechannel--namespace
              pipeline_run:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              pipelinechannel--step_image:
                componentInputParameter: pipelinechannel--step_image
              plan:
                componentInputParameter: pipelinechannel--plan-retraining-plan
              run:
                taskOutputParameter:
                  outputParameterKey: run
                  producerTask: training
          taskInfo:
            name: score-models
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
                componentInputParameter: pipelinechannel--backend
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
                componentInputParameter: pipelinechannel--namespace
              run:
                taskOutputParameter:
                  outputParameterKey: run
                  producerTask: prepare-job
              step_image:
                componentInputParameter: pipelinechannel--step_image
          taskInfo:
            name: training
    inputDefinitions:
      parameters:
        pipelinechannel--backend:
          parameterType: STRING
        pipelinechannel--namespace:
          parameterType: STRING
        pipelinechannel--plan-retraining-Output:
          parameterType: BOOLEAN
        pipelinechannel--plan-retraining-job:
          parameterType: STRING
        pipelinechannel--plan-retraining-plan:
          parameterType: STRING
        pipelinechannel--step_image:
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
  description: Trains from the current model if the inputs or the job have changed,
    and promotes the result if it is better.
  name: retrain
root:
  dag:
    tasks:
      condition-1:
        componentRef:
          name: comp-condition-1
        dependentTasks:
        - plan-retraining
        inputs:
          parameters:
            pipelinechannel--backend:
              componentInputParameter: backend
            pipelinechannel--namespace:
              componentInputParameter: namespace
            pipelinechannel--plan-retraining-Output:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: plan-retraining
            pipelinechannel--plan-retraining-job:
              taskOutputParameter:
                outputParameterKey: job
                producerTask: plan-retraining
            pipelinechannel--plan-retraining-plan:
              taskOutputParameter:
                outputParameterKey: plan
                producerTask: plan-retraining
            pipelinechannel--step_image:
              componentInputParameter: step_image
        taskInfo:
          name: changed
        triggerPolicy:
          condition: inputs.parameter_values['pipelinechannel--plan-retraining-Output']
            == true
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
              runtimeValue:
                constant: ''
            code:
              runtimeValue:
                constant: ''
            command:
              runtimeValue:
                constant: ''
            compare_with_base:
              runtimeValue:
                constant: true
            cpu:
              runtimeValue:
                constant: ''
            dataset:
              runtimeValue:
                constant: ''
            env:
              runtimeValue:
                constant: ''
            force:
              componentInputParameter: force
            gpus:
              runtimeValue:
                constant: 0.0
            holdout:
              componentInputParameter: holdout
            image:
              runtimeValue:
                constant: ''
            inputs:
              runtimeValue:
                constant: ''
            job:
              componentInputParameter: job
            margin:
              componentInputParameter: margin
            memory:
              runtimeValue:
                constant: ''
            metric:
              componentInputParameter: metric
            mode:
              componentInputParameter: mode
            model:
              runtimeValue:
                constant: ''
            name:
              runtimeValue:
                constant: ''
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
            score_command:
              componentInputParameter: score_command
            score_overrides:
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
            warm_start:
              componentInputParameter: warm_start
            workers:
              runtimeValue:
                constant: 0.0
            workspace:
              runtimeValue:
                constant: ''
        taskInfo:
          name: plan-retraining
  inputDefinitions:
    parameters:
      backend:
        defaultValue: auto
        description: 'Site: kubernetes, local, or auto (kubernetes on a KFP server).'
        isOptional: true
        parameterType: STRING
      force:
        defaultValue: false
        description: 'Job: train even if nothing has changed.'
        isOptional: true
        parameterType: BOOLEAN
      holdout:
        defaultValue: ''
        description: 'Promotion: the URI of the data to score on. Default: the data
          set''s entry named holdout.'
        isOptional: true
        parameterType: STRING
      job:
        description: 'Job: as YAML or JSON. Its `model` is the base model, and it
          needs `checkpoints.to`.'
        parameterType: STRING
      margin:
        defaultValue: 0.0
        description: 'Promotion: by how much the candidate must be better.'
        isOptional: true
        parameterType: NUMBER_DOUBLE
      metric:
        defaultValue: accuracy
        description: 'Promotion: the name of the score there.'
        isOptional: true
        parameterType: STRING
      mode:
        defaultValue: max
        description: 'Promotion: max if a higher score is better, else min.'
        isOptional: true
        parameterType: STRING
      namespace:
        defaultValue: ''
        description: 'Site: the namespace for the jobs. Default: the pipeline''s own.'
        isOptional: true
        parameterType: STRING
      overrides:
        defaultValue: ''
        description: 'Job: YAML for fields to change, applied last.'
        isOptional: true
        parameterType: STRING
      pointer:
        description: 'Promotion: the URI that names the current model, such as s3://models/llama/current.'
        parameterType: STRING
      score_command:
        defaultValue: python score.py
        description: 'Promotion: what scores $MPIFLOW_MODEL on $MPIFLOW_DATASET, into
          $MPIFLOW_OUTPUT/metrics.json.'
        isOptional: true
        parameterType: STRING
      step_image:
        defaultValue: localhost/mpiflow-kfp:0.2.0
        description: 'Site: the image that the pipeline''s steps run in.'
        isOptional: true
        parameterType: STRING
      warm_start:
        defaultValue: true
        description: 'Job: start from the current model, unless it was trained from
          another base model.'
        isOptional: true
        parameterType: BOOLEAN
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
