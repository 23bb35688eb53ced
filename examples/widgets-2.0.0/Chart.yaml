apiVersion: v2
name: widgets
version: 2.0.0
description: A small operator chart for trying crdsafe.
