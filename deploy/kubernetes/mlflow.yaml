# The registry. Its records are in PostgreSQL and its files in S3, so the pod itself holds nothing.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      containers:
        - name: mlflow
          image: chunkwise
          args: [mlflow, server, --host, 0.0.0.0, --port, "5000", --workers, "1"]
          envFrom:
            - secretRef: {name: storage}
          env:
            # Put in your bucket.
            - {name: MLFLOW_ARTIFACTS_DESTINATION, value: "s3://bucket/models"}
            - name: MLFLOW_BACKEND_STORE_URI
              valueFrom:
                secretKeyRef: {name: databases, key: mlflow}
            # MLflow refuses a request for any other name, and by default its own service's too.
            - {name: MLFLOW_SERVER_ALLOWED_HOSTS, value: "mlflow:5000,localhost:*,127.0.0.1:*"}
            # chunkwise needs none of MLflow's background jobs, which take several processes.
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
          ports:
            - {name: http, containerPort: 5000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - {name: http, port: 5000, targetPort: http}
