apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: keys.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Key, plural: keys}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                bits: {type: integer, description: The length of the key.}
