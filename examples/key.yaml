apiVersion: example.com/v1beta1
kind: Key
metadata:
  name: signing
spec:
  bits: 4096  # The auditors ask for this.
