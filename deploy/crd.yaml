# The output of `tensmith-operator crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modeldeployments.serving.tensmith.dev
spec:
  group: serving.tensmith.dev
  names:
    kind: ModelDeployment
    plural: modeldeployments
    singular: modeldeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.readyReplicas
      name: Serving
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A model that tensmith-serve serves, with routing by locality.
        properties:
          spec:
            description: >-
              A model, and the replicas of tensmith-serve that serve it under this resource's
              name.
            properties:
              dims:
                additionalProperties:
                  minimum: 0.0
                  type: integer
                description: Lengths for named dimensions, which otherwise stay open.
                type: object
              files:
                description: Files that the model or the recipe refers to, such as external data.
                items:
                  properties:
                    claim:
                      description: The PersistentVolumeClaim that holds it.
                      type: string
                    path:
                      description: >-
                        Where it lies in the claim; or what a download is called, if not the URL's last
                        part.
                      type: string
                    sha256:
                      description: Its SHA-256, in hexadecimal. A pod that finds another never becomes ready.
                      type: string
                    url:
                      description: Where to download it from, by HTTPS or HTTP. This or claim.
                      type: string
                  required:
                  - sha256
                  type: object
                type: array
              imagePullSecrets:
                description: Secrets for the image's registry.
                items:
                  properties:
                    name:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              locality:
                description: Which replicas a client reaches. Without it they are the nearest healthy ones.
                properties:
                  distribute:
                    description: >-
                      Fixed shares, in place of failover. The first rule that matches a client
                      applies.
                    items:
                      properties:
                        from:
                          description: >-
                            The clients' region/zone/subzone. An omitted part, or * at the end, matches
                            anything.
                          type: string
                        to:
                          additionalProperties:
                            format: int32
                            type: integer
                          description: Localities in the same form, with percentages that sum to 100.
                          type: object
                      required:
                      - from
                      - to
                      type: object
                    type: array
                  failover:
                    description: Where clients go when their own region has no healthy replica.
                    items:
                      properties:
                        from:
                          description: The clients' region.
                          type: string
                        to:
                          description: The region that they try next.
                          type: string
                      required:
                      - from
                      - to
                      type: object
                    type: array
                type: object
              model:
                description: An ONNX, TFLite or GraphDef file, or a SavedModel's saved_model.pb.
                properties:
                  claim:
                    description: The PersistentVolumeClaim that holds it.
                    type: string
                  path:
                    description: >-
                      Where it lies in the claim; or what a download is called, if not the URL's last
                      part.
                    type: string
                  sha256:
                    description: Its SHA-256, in hexadecimal. A pod that finds another never becomes ready.
                    type: string
                  url:
                    description: Where to download it from, by HTTPS or HTTP. This or claim.
                    type: string
                required:
                - sha256
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that a pod's node must have.
                type: object
              podAnnotations:
                additionalProperties:
                  type: string
                description: More annotations for the pods, likewise.
                type: object
              podLabels:
                additionalProperties:
                  type: string
                description: More labels for the pods. The operator's own come first.
                type: object
              quantization:
                description: Without it the model stays as it is.
                properties:
                  calibration:
                    description: "Typical inputs for the mode: an .npz or .npy file whose arrays have a leading sample axis."
                    properties:
                      claim:
                        description: The PersistentVolumeClaim that holds it.
                        type: string
                      path:
                        description: >-
                          Where it lies in the claim; or what a download is called, if not the URL's last
                          part.
                        type: string
                      sha256:
                        description: Its SHA-256, in hexadecimal. A pod that finds another never becomes ready.
                        type: string
                      url:
                        description: Where to download it from, by HTTPS or HTTP. This or claim.
                        type: string
                    required:
                    - sha256
                    type: object
                  mode:
                    description: As for tensmith compile --quantize. This or recipe.
                    type: string
                  recipe:
                    description: >-
                      The model.recipe.json of an earlier package. Its model.recipe.data goes under
                      files.
                    properties:
                      claim:
                        description: The PersistentVolumeClaim that holds it.
                        type: string
                      path:
                        description: >-
                          Where it lies in the claim; or what a download is called, if not the URL's last
                          part.
                        type: string
                      sha256:
                        description: Its SHA-256, in hexadecimal. A pod that finds another never becomes ready.
                        type: string
                      url:
                        description: Where to download it from, by HTTPS or HTTP. This or claim.
                        type: string
                    required:
                    - sha256
                    type: object
                type: object
              replicas:
                default: 1
                description: How many pods serve the model.
                maximum: 65535.0
                minimum: 0.0
                type: integer
              resources:
                description: What each pod requests, and is limited to.
                properties:
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              server:
                description: Options of tensmith-serve.
                properties:
                  issueSequenceIds:
                    description: Unless this is false, the server chooses the id of every sequence.
                    type: boolean
                  maxRequestBytes:
                    description: The largest request.
                    minimum: 0.0
                    type: integer
                  queue:
                    description: Requests that may wait in each pod.
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  threads:
                    description: Threads that share each inference.
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  timeoutSeconds:
                    description: The longest that a request may take.
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                type: object
              serviceAccountName:
                description: The pods' identity, as in a mesh. Its token is not mounted.
                type: string
              shapes:
                additionalProperties:
                  items:
                    minimum: 0.0
                    type: integer
                  type: array
                description: Whole shapes for inputs.
                type: object
              states:
                additionalProperties:
                  type: string
                description: Outputs that a sequence keeps, each with the input that it becomes.
                type: object
              tolerations:
                description: The taints that a pod's node may have.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                type: array
            required:
            - model
            type: object
          status:
            properties:
              conditions:
                description: Applied, Ready and Routed.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: The generation that this describes.
                format: int64
                type: integer
              readyReplicas:
                description: Those of them that serve.
                format: int64
                type: integer
              replicas:
                description: Pods of any generation.
                format: int64
                type: integer
              selector:
                description: Selects the pods, for an autoscaler.
                type: string
            type: object
        required:
        - spec
        title: ModelDeployment
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
