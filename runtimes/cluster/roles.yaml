# Bind the viewer, user and debugger roles in each namespace with a RoleBinding, as runtimes/namespace does.

# Reads runs, their logs, their reports and their usage.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-viewer
rules:
  - {apiGroups: [mpiflow.dev], resources: [trainingruns, trainingrunlogs, trainingusages], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log, namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
---
# Also submits, cancels and deletes them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-user
  labels: {mpiflow.dev/aggregate-to-admin: "true"}
rules:
  - {apiGroups: [mpiflow.dev], resources: [trainingruns], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [mpiflow.dev], resources: [trainingrunlogs, trainingusages], verbs: [get, list, watch]}
  - {apiGroups: [mpiflow.dev], resources: [codeuploads], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log, namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
  # For tasks that belong to no run, such as staging alone.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  # `mpiflow download` reads from such a Job's pod. A websocket is opened with a GET, and newer API servers check
  # `create` as well. The verb `download` has the policy mpiflow-port-forward keep its holder to those pods.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [mpiflow.dev], resources: [trainingruns], verbs: [download]}
  # The controller creates these only for someone who could, and `mpiflow doctor` tries them as dry runs.
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch, create]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [get, create]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get, list, watch, create]}
  # What a submit and `mpiflow doctor` check a job against.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mpiflow-config], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, serviceaccounts], verbs: [get]}
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get, list]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get]}
---
# Adds `mpiflow exec` and `mpiflow stacks` to a viewer or a user. No other role includes it, because it opens every pod
# of the namespace, and so every Secret and token that those pods hold.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-debugger
rules:
  # A websocket is opened with a GET, and newer API servers check `create` as well.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
---
# A user in every namespace, who also keeps the runtimes and queues. Bind it with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-admin
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {mpiflow.dev/aggregate-to-admin: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-admin-rules
  labels: {mpiflow.dev/aggregate-to-admin: "true"}
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [clustertrainingruntimes]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, localqueues, resourceflavors, topologies, workloadpriorityclasses]
    verbs: [get, list, watch, create, update, patch, delete]
  # For `mpiflow doctor`: the nodes that could fit a worker, and Kueue's release.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
---
# Every job builds on a ClusterTrainingRuntime, so everyone may read those, and check the name of a priority
# or of a Volcano queue.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-reader
rules:
  - {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes], verbs: [get, list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [get, list]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [get]}
  # Trainer 2.1 to 2.3 watch these for a Volcano job that has a priority, and their own role does not allow it.
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mpiflow-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
