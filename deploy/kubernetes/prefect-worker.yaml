# It starts each run that is due as a process in its own pod. That process is the client of the Dask cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect-worker
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect-worker}
  template:
    metadata:
      labels: {app: prefect-worker}
    spec:
      containers:
        - name: prefect-worker
          image: chunkwise
          args: [prefect, worker, start, --pool, chunkwise, --type, process, --limit, "2", --with-healthcheck]
          envFrom:
            - secretRef: {name: storage}
          env:
            - {name: PREFECT_API_URL, value: "http://prefect-server:4200/api"}
            - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
          ports:
            - {name: health, containerPort: 8080}
          startupProbe:
            httpGet: {path: /health, port: health}
            failureThreshold: 30
          # A restart ends the runs under way, so a busy pod gets five minutes to answer.
          livenessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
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
