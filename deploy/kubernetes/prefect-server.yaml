# The schedules and the history of runs. They are in PostgreSQL, but for the leases.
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
            # A taken slot is counted in the database, and only its lease can free it. By default Prefect keeps
            # leases in memory. After a restart in mid-run, it would then cancel every later run of a schedule.
            - {name: PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE, value: prefect.server.concurrency.lease_storage.filesystem}
            - {name: PREFECT_HOME, value: /mnt}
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
            - {name: leases, mountPath: /mnt}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65534  # It lets the image's user write to the volume.
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: leases, persistentVolumeClaim: {claimName: prefect-leases}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prefect-leases
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: prefect-server
spec:
  selector: {app: prefect-server}
  ports:
    - {name: http, port: 4200, targetPort: http}
