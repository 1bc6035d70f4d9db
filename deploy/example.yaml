apiVersion: serving.tensmith.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: digits
spec:
  model:
    # The file that `tensmith demo -o demo` writes, wherever you have put it.
    url: https://models.example.com/digits.onnx
    sha256: 4a92bcd7a9b65d5464210a8fd3eb8d01dad612668951e82e1c3dfae9a8beca5b
  quantization: { mode: int8 }
  replicas: 3
  resources:
    requests: { cpu: 1, memory: 256Mi }
    limits: { cpu: 1, memory: 512Mi }
  locality:
    failover:
      - { from: us-east, to: us-west }
