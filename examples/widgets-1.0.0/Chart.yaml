apiVersion: v2
name: widgets
version: 1.0.0
description: A small operator chart for trying crdsafe.
