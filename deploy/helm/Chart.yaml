apiVersion: v2
name: cytoscale
description: Runs one cytoscale study as a DaskJob. Needs Dask's Kubernetes operator.
type: application
version: 0.2.0
appVersion: 0.2.0
