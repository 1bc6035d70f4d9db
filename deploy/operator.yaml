apiVersion: v1
kind: Namespace
metadata:
  name: tensmith-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensmith-operator
  namespace: tensmith-system
spec:
  # It elects no leader, so two must not run at once.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: tensmith-operator }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tensmith-operator }
    spec:
      serviceAccountName: tensmith-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: operator
          image: tensmith
          command: [tensmith-operator]
          args: [run, "--image=$(IMAGE)", "--metrics=0.0.0.0:8080"]
          env:
            - { name: IMAGE, value: tensmith }
          ports:
            - { name: metrics, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          resources:
            requests: { cpu: 20m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
