# The Dask operator turns this into the service chunkwise-scheduler, and a deployment for each process.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: chunkwise
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: chunkwise
          # The dashboard listens on loopback too, for `kubectl port-forward`.
          args: [dask, scheduler, --interface, eth0, --dashboard-address, "0.0.0.0:8787"]
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
          resources:
            requests: {cpu: "1", memory: 1Gi}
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
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: chunkwise
        dask.org/component: scheduler
      # The operator finds the ports by these names.
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 2
    spec:
      containers:
        - name: worker
          image: chunkwise
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          # Without --memory-limit, Dask would divide the pod's memory by the cores of the whole node.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GiB]
          envFrom:
            - secretRef: {name: storage}
          # These make rounds faster, and make networks use less memory.
          env:
            - {name: MALLOC_TRIM_THRESHOLD_, value: "268435456"}
            - {name: MALLOC_MMAP_THRESHOLD_, value: "134217728"}
            - {name: MALLOC_ARENA_MAX, value: "1"}
            - {name: ONEDNN_PRIMITIVE_CACHE_CAPACITY, value: "16"}
            - {name: LRU_CACHE_CAPACITY, value: "16"}
          resources:
            requests: {cpu: "1", memory: 4Gi}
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
