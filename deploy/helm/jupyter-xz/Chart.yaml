apiVersion: v2
name: jupyter-xz
description: A team's hub for dev machines and fault-tolerant training
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
