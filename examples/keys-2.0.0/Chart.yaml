apiVersion: v2
name: keys
version: 2.0.0
description: An example chart whose kind moves from v1beta1 to v1
