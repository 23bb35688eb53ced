apiVersion: example.com/v1
kind: Widget
metadata: {name: cart, namespace: shop}
size: 9
