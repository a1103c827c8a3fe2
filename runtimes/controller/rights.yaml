apiVersion: v1
kind: ServiceAccount
metadata:
  name: mpiflow-controller
  namespace: mpiflow-system
---
# Nothing on Secrets. Like everyone, it reads ClusterTrainingRuntimes and priorities through mpiflow-reader.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mpiflow-controller
rules:
  - {apiGroups: [mpiflow.dev], resources: [trainingruns], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [mpiflow.dev], resources: [trainingruns/status], verbs: [get, update]}
  - {apiGroups: [mpiflow.dev], resources: [trainingrunlogs, trainingusages], verbs: [get, list, create, update, delete]}
  # It copies uploaded code into ConfigMaps for a staging pod. It reads none, and they go with their upload.
  - {apiGroups: [mpiflow.dev], resources: [codeuploads], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  # What it makes for a run.
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, create, patch, delete]}
  # What it observes. It deletes only the pods of a node that no longer answers.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
  # What it checks a job against.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [mpiflow-config], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, serviceaccounts], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [get, list]}
  - {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mpiflow-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mpiflow-controller}
subjects:
  - {kind: ServiceAccount, name: mpiflow-controller, namespace: mpiflow-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mpiflow-lease-holder
  namespace: mpiflow-system
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mpiflow-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-lease-holder
  namespace: mpiflow-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mpiflow-lease-holder}
subjects:
  - {kind: ServiceAccount, name: mpiflow-controller, namespace: mpiflow-system}
---
# A client reads the Lease to see that a controller is alive.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mpiflow-lease-reader
  namespace: mpiflow-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mpiflow-controller], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpiflow-lease-reader
  namespace: mpiflow-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mpiflow-lease-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
