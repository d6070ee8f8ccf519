# Offers /dev/kfd, every render node and the kernel's log as one resource, which daemonset.yml asks for.
# It takes no GPU away from the jobs.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kfd-watch-devices
  namespace: kfd-watch
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kfd-watch-devices}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kfd-watch-devices}
    spec:
      nodeSelector: {kfd-watch: enabled}
      tolerations:
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      containers:
        - name: generic-device-plugin
          # Name your own copy of this image, with the version that you have checked.
          image: squat/generic-device-plugin
          args:
            - --domain=devices.example.com
            - --device
            # The plugin makes one device of each match of a pattern, so /dev/dri/renderD* would give
            # the pod a single GPU. For a folder, containerd and CRI-O pass in every device in it.
            - |
              name: kfd-watch
              groups:
                - paths:
                    - path: /dev/kfd
                    - path: /dev/dri
                    - {path: /dev/kmsg, permissions: r}
          securityContext:
            privileged: true
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: devices, mountPath: /dev}
      volumes:
        - name: plugins
          hostPath: {path: /var/lib/kubelet/device-plugins}
        - name: devices
          hostPath: {path: /dev}
