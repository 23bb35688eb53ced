apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: example.com/v1
kind: Widget
metadata:
  name: cart
  namespace: shop
  finalizers: [example.com/cleanup]
spec: {legacyPort: 8080, mode: Safe}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: search, namespace: shop}
spec: {legacyPort: 9200}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: checkout, namespace: shop}
spec: {mode: Safe}
