apiVersion: apps/v1
kind: Deployment
metadata:
  name: set-by-the-target
spec:
  template:
    metadata:
      annotations:
        # An emptyDir would otherwise keep the cluster autoscaler from removing the node.
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: backstop-backups,backstop-spool
    spec:
      # shutdownTimeout plus 10 s. This fits timeouts of up to 60 s; patch it for longer ones.
      terminationGracePeriodSeconds: 75
      initContainers:
        - name: backstop
          image: backstop
          restartPolicy: Always
          # The kubelet's probes cannot reach the default, which is on loopback.
          args: [run, "--metrics=0.0.0.0:9871"]
          env:
            - name: BACKSTOP_CONFIG
              value: /etc/backstop/backstop.yaml
            - name: BACKSTOP_BACKUP_DIR
              value: /var/backups/backstop
            - name: TMPDIR
              value: /var/spool/backstop
          ports:
            - name: backstop
              containerPort: 9871
          startupProbe:
            httpGet: {path: /livez, port: 9871}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: 9871}
            timeoutSeconds: 5
            failureThreshold: 6
          # A native sidecar gets SIGTERM only after the app has exited: too late to stop calling it.
          lifecycle:
            preStop:
              exec:
                command: [backstop, drain]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: 1, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: backstop-settings
              mountPath: /etc/backstop/backstop.yaml
              subPath: backstop.yaml
              readOnly: true
            - name: backstop-backups
              mountPath: /var/backups/backstop
            # Bodies past maxBufferedBytes.
            - name: backstop-spool
              mountPath: /var/spool/backstop
            - name: backstop-secrets
              mountPath: /etc/backstop/secrets
              readOnly: true
      volumes:
        - name: backstop-settings
          configMap: {name: backstop}
        - name: backstop-backups
          emptyDir: {}
        - name: backstop-spool
          emptyDir: {}
        - name: backstop-secrets
          secret: {secretName: backstop}
