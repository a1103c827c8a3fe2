# Katib searches for the digits example's learning rate, and each of its trials is a TrainingRun. See docs/sweeps.md.
# Put the folders of `mpiflow demo` in your bucket, with report.py in `code`, and point the image at your registry.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: digits # At most 30 characters: a run's name has 9 more, and may have 39.
spec:
  objective: {type: maximize, objectiveMetricName: accuracy}
  algorithm: {algorithmName: tpe}
  parallelTrialCount: 2
  maxTrialCount: 12
  maxFailedTrialCount: 3
  # Katib's other collectors take over the launcher's output, which is how mpiflow follows a run.
  metricsCollectorSpec:
    collector: {kind: Push}
  parameters:
    - name: learning-rate
      parameterType: double
      feasibleSpace: {min: "0.01", max: "0.5"}
  trialTemplate:
    primaryContainerName: node
    retain: true # Or else Katib deletes each run as it ends, with its log and its diagnosis.
    successCondition: status.conditions.#(type=="Complete")#|#(status=="True")#
    failureCondition: status.conditions.#(type=="Failed")#|#(status=="True")#
    trialParameters:
      - {name: learningRate, reference: learning-rate}
      - {name: trialName, reference: "${trialSpec.Name}"}
    trialSpec:
      apiVersion: mpiflow.dev/v1alpha1
      kind: TrainingRun
      spec:
        job:
          name: digits
          image: mpiflow-cpu:0.2.0
          command: python train.py && python report.py
          workers: 2
          requirements: [kubeflow-katib==0.19.0]
          env:
            LEARNING_RATE: "${trialParameters.learningRate}"
            KATIB_TRIAL_NAME: "${trialParameters.trialName}"
          code: s3://team/digits/code/
          dataset: s3://team/digits/dataset/
          model: s3://team/digits/model/
          checkpoints: {to: s3://team/digits/runs, keep: 1}
          secret: team-s3
          timeout: 30m
