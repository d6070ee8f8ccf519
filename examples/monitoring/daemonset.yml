# Runs kfd-watch on each node that has an AMD GPU. docs/cluster.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: kfd-watch
  labels:
    # The stricter levels forbid hostPID, SYS_ADMIN and hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kfd-watch
  namespace: kfd-watch
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kfd-watch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kfd-watch}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9863"}
    spec:
      # Taking this label off a node stops the pod, which a change of partition mode needs.
      nodeSelector: {kfd-watch: enabled}
      tolerations:
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      # It needs the host's /proc to tell a process's name, its pod and its exit.
      hostPID: true
      # It never calls Kubernetes' API.
      automountServiceAccountToken: false
      containers:
        - name: kfd-watch
          # Build this from the Containerfile, and name your own registry here.
          image: kfd-watch:0.1.0
          args: [serve, "--listen=:9863", --exit-on-new-gpu, --keep=/recordings, --keep-size=1GiB]
          ports:
            - {name: metrics, containerPort: 9863}
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits:
              memory: 256Mi
              # device-plugin.yml offers the devices under this name. A hostPath shows a device but
              # does not allow opening it, and amd.com/gpu would take the GPUs from the jobs. With
              # no such plugin, delete this line and set `privileged`.
              devices.example.com/kfd-watch: 1
          securityContext:
            privileged: false
            # Kubernetes gives added capabilities only to root, who also owns the devices.
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add:
                # The driver shows other processes' events only to this. It also allows the probe
                # that proves the causes of stalls.
                - SYS_ADMIN
                # This reads the kernel's log, which tells of hangs and explains faults. It can go.
                - SYSLOG
                # This lets the reading thread keep up on a busy node. It can go.
                - SYS_NICE
          volumeMounts:
            - {name: recordings, mountPath: /recordings}
            # The pod holds the driver. For a driver upgrade, AMD's GPU operator drains a pod that
            # asks for no GPU only if it mounts this.
            - {name: render-nodes, mountPath: /dev/dri}
      volumes:
        # The recorder writes to the node, so that its files outlast the pod.
        - name: recordings
          hostPath: {path: /var/lib/kfd-watch, type: DirectoryOrCreate}
        - name: render-nodes
          hostPath: {path: /dev/dri, type: Directory}
