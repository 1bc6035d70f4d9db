apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crd.yaml, operator.yaml, rbac.yaml]
images:
  # Set these to where you have pushed the image.
  - name: tensmith
    newName: tensmith
    newTag: 0.1.0
# The operator gives its pods the image that it runs from.
replacements:
  - source: { kind: Deployment, fieldPath: "spec.template.spec.containers.[name=operator].image" }
    targets:
      - select: { kind: Deployment }
        fieldPaths: ["spec.template.spec.containers.[name=operator].env.[name=IMAGE].value"]
