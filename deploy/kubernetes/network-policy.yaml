# No server here has a login, and whoever reaches Dask or Prefect can run code with the pods' credentials.
# So only this namespace may connect, and the Dask operator, which asks the scheduler to retire workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: chunkwise
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
