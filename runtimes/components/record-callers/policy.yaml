# A name that the caller wrote is left for the policy mpiflow-identity to judge.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: mpiflow-record-callers
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [mpiflow.dev], apiVersions: ["*"], resources: [trainingruns], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: not-the-controller # It migrates other people's runs.
      expression: request.userInfo.username != 'system:serviceaccount:mpiflow-system:mpiflow-controller'
  variables:
    - {name: new, expression: "dyn(object).?spec.orValue({})"}
    - {name: old, expression: "oldObject == null ? dyn({}) : dyn(oldObject.spec)"}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (variables.new.?job != variables.old.?job || variables.new.?submission != variables.old.?submission
          || has(variables.old.submittedBy) && !has(variables.new.submittedBy))
          && (!has(variables.new.submittedBy) || variables.new.?submittedBy == variables.old.?submittedBy)
          ? [JSONPatch{op: 'add', path: '/spec/submittedBy', value: request.userInfo.username}] : []
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          has(variables.new.cancel) && variables.new.?cancel != variables.old.?cancel
          && (!has(variables.new.cancel.by) || variables.new.cancel.?by == variables.old.?cancel.?by)
          ? [JSONPatch{op: 'add', path: '/spec/cancel/by', value: request.userInfo.username}] : []
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: mpiflow-record-callers
spec: {policyName: mpiflow-record-callers}
