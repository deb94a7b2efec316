# docs/kubernetes.md explains this example. Apply it with: kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: chunkwise

# Put in your image. Give each build a new tag, because all pods must run the same code.
images:
  - name: chunkwise
    newName: registry.example.org/chunkwise
    newTag: "1"

resources:
  - dask.yaml
  - mlflow.yaml
  - network-policy.yaml
  - prefect-server.yaml
  - prefect-worker.yaml
