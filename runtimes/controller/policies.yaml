# Nobody submits or cancels a run in another's name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mpiflow-identity
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [mpiflow.dev], apiVersions: ["*"], resources: [trainingruns], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: not-the-controller # It migrates other people's runs.
      expression: >-
        request.userInfo.username != 'system:serviceaccount:mpiflow-system:mpiflow-controller'
        || !authorizer.requestResource.subresource('status').check('update').allowed()
  variables:
    - {name: caller, expression: request.userInfo.username}
    - {name: new, expression: dyn(object.spec)}
    - {name: old, expression: "oldObject == null ? dyn({}) : dyn(oldObject.spec)"}
  validations:
    - expression: >-
        variables.new.?submittedBy.orValue(variables.caller) == variables.caller
        || ['submittedBy', 'job', 'submission'].all(field, variables.new[?field] == variables.old[?field])
      reason: Forbidden
      messageExpression: >-
        'Whoever creates a run, retries it or changes its job is its submitter. Set spec.submittedBy to '
        + variables.caller + ', or leave it out.'
    - expression: >-
        variables.new.?cancel.?by.orValue(variables.caller) == variables.caller
        || variables.new.?cancel == variables.old.?cancel
      reason: Forbidden
      messageExpression: >-
        'A run cannot be cancelled in the name of another. Set spec.cancel.by to '
        + variables.caller + ', or leave it out.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mpiflow-identity
spec: {policyName: mpiflow-identity, validationActions: [Deny]}
---
# Whoever has every right within a namespace still cannot forge or erase its usage. A cluster's admin can, and so can
# the removal of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mpiflow-usage
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [mpiflow.dev], apiVersions: ["*"], resources: [trainingusages], operations: [CREATE, UPDATE, DELETE]}
  validations:
    - expression: >-
        request.userInfo.username == 'system:serviceaccount:mpiflow-system:mpiflow-controller'
        || authorizer.group('mpiflow.dev').resource('trainingusages').check('delete').allowed()
      reason: Forbidden
      message: Only mpiflow's controller keeps usage. Changing it takes the right to delete trainingusages in all namespaces.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mpiflow-usage
spec: {policyName: mpiflow-usage, validationActions: [Deny]}
---
# The controller does not lend its rights: a run gives the caller no pod that the caller could not have made.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mpiflow-lending
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [mpiflow.dev], apiVersions: ["*"], resources: [trainingruns], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: starts-pods
      expression: >-
        oldObject == null
        || ['job', 'submission', 'collect', 'register'].exists(field, dyn(object.spec)[?field] != dyn(oldObject.spec)[?field])
  variables:
    # Every field of a job is in one of these two lists. The second has what some release of Trainer gives no TrainJob.
    - name: withinATrainJob
      expression: >-
        ['name', 'image', 'command', 'workers', 'resources', 'slots_per_worker', 'launcher', 'mpirun_flags', 'env',
        'secrets', 'workspace', 'code', 'dataset', 'model', 'checkpoints', 'resume_from', 'scheduling', 'rdma',
        'runtime', 'volumes', 'pull_secrets', 'service_account', 'labels', 'max_restarts', 'timeout', 'stall_timeout',
        'tracking',
        'hang_timeout', 'grace_period', 'webhook', 'manifest', 'translated_from', 'inputs', 'secret', 'sagemaker',
        'register', 'requirements']
    - name: beyondATrainJob
      expression: >-
        [['pod_patch'], ['run_as_user'], ['rdma', 'ipc_lock'], ['resources', 'claims'], ['scheduling', 'gang'],
        ['scheduling', 'priority']]
    - name: job
      expression: >-
        'apiVersion' in dyn(object.spec).job && 'kind' in dyn(object.spec).job
        ? dyn({'manifest': dyn(object.spec).job}) : dyn(object.spec).job
    - name: kind
      expression: >-
        'manifest' in variables.job && type(variables.job.manifest) == map
        ? variables.job.manifest.?kind.orValue('TrainJob') : dyn('TrainJob')
    - name: beyond
      expression: >-
        variables.beyondATrainJob.filter(path, path[0] in variables.job && (size(path) == 1
        || type(variables.job[path[0]]) == map && path[1] in variables.job[path[0]])).map(path, path.join('.'))
    # A dotted key can reach any field, and a later release may have more fields.
    - name: unknown
      expression: >-
        variables.job.filter(key, !(key in variables.withinATrainJob || [key] in variables.beyondATrainJob
        || key == '$schema' || key.startsWith('x-')))
    - name: codeUri
      expression: >-
        !('code' in variables.job) ? '' : type(variables.job.code) == string ? string(variables.job.code)
        : type(variables.job.code) == map && type(variables.job.code.?uri.orValue(0)) == string
        ? string(variables.job.code.uri) : ''
    - name: mayCreateTrainJobs
      expression: >-
        authorizer.group('trainer.kubeflow.org').resource('trainjobs').namespace(request.namespace).check('create').allowed()
    - name: mayCreateMPIJobs
      expression: authorizer.group('kubeflow.org').resource('mpijobs').namespace(request.namespace).check('create').allowed()
    - name: mayCreateJobs
      expression: authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
  validations:
    - expression: variables.kind == 'MPIJob' || variables.mayCreateTrainJobs
      reason: Forbidden
      message: >-
        Starting, retrying, collecting or registering a run takes the right to create trainjobs in its namespace. Ask
        an admin to bind the ClusterRole mpiflow-user to this account there.
    - expression: variables.kind != 'MPIJob' || variables.mayCreateMPIJobs
      reason: Forbidden
      message: >-
        Running an MPIJob takes the right to create mpijobs in its namespace. Ask an admin to bind the ClusterRole
        mpiflow-user to this account there.
    - expression: >-
        !variables.codeUri.lowerAscii().contains('upload://')
        || authorizer.group('mpiflow.dev').resource('codeuploads').namespace(request.namespace).check('get').allowed()
      reason: Forbidden
      message: >-
        Running uploaded code takes the right to get codeuploads in its namespace. Ask an admin to bind the ClusterRole
        mpiflow-user to this account there.
    - expression: size(variables.beyond) == 0 || variables.mayCreateJobs
      reason: Forbidden
      messageExpression: >-
        'The job sets ' + variables.beyond.join(' and ') + ', which takes the right to create jobs in its namespace. '
        + 'Remove that, or ask an admin to bind the ClusterRole mpiflow-user to this account there.'
    - expression: >-
        size(variables.unknown) == 0
        || variables.mayCreateTrainJobs && variables.mayCreateMPIJobs && variables.mayCreateJobs
      reason: Forbidden
      messageExpression: >-
        'spec.job has the key ' + variables.unknown[0] + ', which this policy cannot judge. Correct its spelling and '
        + 'write dotted keys as nested sections, or ask an admin to bind the ClusterRole mpiflow-user to this account.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mpiflow-lending
spec: {policyName: mpiflow-lending, validationActions: [Deny]}
---
# The controller would migrate and run such a ConfigMap, for anyone who may write one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mpiflow-old-records
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {mpiflow.dev/holds: record}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}
  validations:
    - expression: >-
        authorizer.group('mpiflow.dev').resource('trainingruns').subresource('status').namespace(request.namespace)
        .check('update').allowed()
      reason: Forbidden
      message: >-
        This cluster keeps runs as TrainingRuns, and no longer as ConfigMaps. Upgrade mpiflow, and the images of the
        pipelines and DAGs that use it.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mpiflow-old-records
spec: {policyName: mpiflow-old-records, validationActions: [Deny]}
---
# A run's objects are named after it, and a hand-written run may have any name, such as that of a NetworkPolicy.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mpiflow-own-objects
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", batch, networking.k8s.io, trainer.kubeflow.org, kubeflow.org]
        apiVersions: ["*"]
        resources: [configmaps, jobs, networkpolicies, trainjobs, trainingruntimes, mpijobs]
        operations: [UPDATE, DELETE]
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:mpiflow-system:mpiflow-controller'
  validations:
    - expression: oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'mpiflow'
      reason: Forbidden
      message: The controller changes only what mpiflow made. Give the run a name that no other object here starts with.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mpiflow-own-objects
spec: {policyName: mpiflow-own-objects, validationActions: [Deny]}
---
# mpiflow-user has pods/portforward for downloads alone. RBAC cannot narrow it to some pods, and it would open every
# port of the namespace, even a notebook's on loopback. Those without that role, and those who may exec, are unaffected.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mpiflow-port-forward
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [pods/portforward], operations: [CONNECT]}
  matchConditions:
    - name: an-mpiflow-user
      expression: >-
        authorizer.group('mpiflow.dev').resource('trainingruns').namespace(request.namespace).check('download').allowed()
  validations:
    - expression: >-
        request.name.startsWith('mpiflow-download-')
        || authorizer.requestResource.subresource('exec').check('create').allowed()
      reason: Forbidden
      message: The role mpiflow-user forwards ports only for `mpiflow download`. Other pods take mpiflow-debugger too.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mpiflow-port-forward
spec: {policyName: mpiflow-port-forward, validationActions: [Deny]}
