# The schedules and the history of runs. They are in PostgreSQL, so the pod itself holds nothing.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect-server
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect-server}
  template:
    metadata:
      labels: {app: prefect-server}
    spec:
      containers:
        - name: prefect-server
          image: chunkwise
          args: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          env:
            - name: PREFECT_SERVER_DATABASE_CONNECTION_URL
              valueFrom:
                secretKeyRef: {name: databases, key: prefect}
            # The browser finds the API wherever it found the UI, as behind `kubectl port-forward`.
            - {name: PREFECT_SERVER_UI_API_URL, value: /api}
            # Prefect would otherwise write its UI into the image, which is read-only.
            - {name: PREFECT_SERVER_UI_STATIC_DIRECTORY, value: /tmp/ui}
          ports:
            - {name: http, containerPort: 4200}
          readinessProbe:
            httpGet: {path: /api/ready, port: http}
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
  name: prefect-server
spec:
  selector: {app: prefect-server}
  ports:
    - {name: http, port: 4200, targetPort: http}
