apiVersion: v1
kind: ServiceAccount
metadata:
  name: tensmith-operator
  namespace: tensmith-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tensmith-operator
rules:
  # It patches a resource only to add and remove its finalizer.
  - apiGroups: [serving.tensmith.dev]
    resources: [modeldeployments]
    verbs: [get, list, watch, patch]
  - apiGroups: [serving.tensmith.dev]
    resources: [modeldeployments/status]
    verbs: [patch]
  # Some clusters ask this of whoever sets blockOwnerDeletion.
  - apiGroups: [serving.tensmith.dev]
    resources: [modeldeployments/finalizers]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.istio.io]
    resources: [destinationrules]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tensmith-operator
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tensmith-operator }
subjects:
  - { kind: ServiceAccount, name: tensmith-operator, namespace: tensmith-system }
